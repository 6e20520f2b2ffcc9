"""HGRU4Rec."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from nextitem.core.ragged import lengths_of
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch
from nextitem.neural.config import Count, Share
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.history import History
from nextitem.neural.layers.past_sessions import PastSessions, PastSessionsConfig
from nextitem.neural.layers.recurrent import RaggedGRU
from nextitem.neural.network import Encoding, Network


class HGRU4RecConfig(PastSessionsConfig):
    history_sessions: Count = 5
    """How many of the user's latest sessions are replayed."""
    mode: Literal["init", "all"] = "all"
    """Whether the user's state only starts the session's GRU, or also enters each of its steps."""
    user_dropout: Share = 0.2
    """Dropout on the user's state."""

    space = Space(user_dropout=DROPOUT)


class HGRU4Rec(Network):
    """One recurrent network within sessions, and one across them (Quadrana et al., RecSys 2017).

        h_0 = tanh(W c + b), or 0 in a user's first session        h_t = GRU_session(e_t ‖ c, h_{t−1})
        after each session, c ← GRU_user(its last h, c)            logit(v) = h_t·e_v + b_v

    c comes from replaying the user's latest sessions, so batches can be shuffled and nothing is kept for each user.
    As in the original, no gradient enters those sessions. The loss is the softmax of every network here, not TOP1.
    """

    Config = HGRU4RecConfig
    one_pass = True
    needs_users = True

    def __init__(self, config: HGRU4RecConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.history = History()
        self.bias = Embedding(sizes.items, 1, deviation=0)
        self.session_gru = RaggedGRU(config.dim * (2 if config.mode == "all" else 1), config.dim)
        self.user_gru = nn.GRUCell(config.dim, config.dim)
        self.start = nn.Linear(config.dim, config.dim)

    def prepare(self, data: TrainingData) -> None:
        self.history.remember(data.sessions)

    def item_bias(self, items: Tensor) -> Tensor:
        return self.bias(items)[:, 0]

    def forward(self, batch: Batch) -> Encoding:
        config = self.config
        past = PastSessions.of(self.history(batch), config.history_sessions)
        users = self._replay(past, batch).index_select(0, batch.tensor(past.lists))
        inputs = dropout(self.embedding(batch.items), config.input_dropout, self.training)
        known = batch.tensor(past.lists < past.list_count)
        states = self._read(inputs, batch, dropout(users, config.user_dropout, self.training), known[:, None])
        return Encoding(dropout(states, config.state_dropout, self.training))

    def _read(self, inputs: Tensor, batch: Batch, users: Tensor, known: Tensor | bool) -> Tensor:
        """[cases, d] the session's states, given each row's user state and whether it has had a session."""
        if self.config.mode == "all":
            inputs = torch.cat([inputs, users.index_select(0, batch.rows)], 1)
        return self.session_gru(inputs, batch, self.start(users).tanh() * known).index_select(0, batch.reads)

    def _replay(self, past: PastSessions, like: Batch) -> Tensor:
        """[lists + 1, d] the user's state after each list of sessions, and a last row of zeros."""
        lengths = lengths_of(past.offsets)
        users = self.start.weight.new_zeros(past.list_count + 1, self.config.dim)
        for step in range(lengths.max(initial=0)):
            lists = np.flatnonzero(lengths > step)
            rows, batch = like.tensor(lists), past.batch(like, self.config.history_length, past.offsets[lists] + step)
            before = users.index_select(0, rows)
            with torch.no_grad():
                summaries = self._read(self.embedding(batch.items), batch, before, step > 0)
            users = users.index_copy(0, rows, self.user_gru(summaries, before))
        return users
