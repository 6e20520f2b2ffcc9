"""INSERT."""

from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from nextitem.core.history import Past
from nextitem.core.index import SessionIndex
from nextitem.core.ragged import lengths_of, row_of, spans
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.sessions import Sessions
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.batch import Batch
from nextitem.neural.config import Width
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.history import History
from nextitem.neural.layers.host import HostArrays
from nextitem.neural.layers.pairs import pair_dots
from nextitem.neural.layers.past_sessions import PastSessionsConfig
from nextitem.neural.layers.ragged import row_max
from nextitem.neural.layers.recurrent import RaggedGRU
from nextitem.neural.layers.users import UserEmbedding
from nextitem.neural.losses.softmax import ABSENT
from nextitem.neural.network import Encoding, Network

_SEARCH_BUDGET = 100_000


class INSERTConfig(PastSessionsConfig):
    dim: Width = 64
    """The length of item and user vectors, and the GRU's size."""
    similar_users: int = Field(10, ge=1, le=100)
    """How many other users lend their sessions."""
    lent_sessions: int = Field(1, ge=1, le=100)
    """How many of their latest sessions each lends."""
    retrieved: int = Field(2, ge=1, le=100)
    """How many sessions are taken from the user's own pool, and from that of the others."""


class INSERT(Network):
    """A recurrent network helped by similar sessions of the user and of similar users (Song et al., RecSys 2021).

        h = GRU(e)        sim(n) = max_j h_t·h^n_j        z_n = Σ_j softmax_j(p_u·e_{n_j}) e_{n_j}
        pool = Σ_n softmax_n(sim(n) / √d) z_n, over its most similar sessions        s = W (h_t ‖ own ‖ others')

    This is the form without the released code's leaks: each prefix retrieves for itself, pools hold only sessions
    that ended before this one began, and users are compared on training data. Pools are limited to the latest
    sessions, and the choice among them and its weights carry no gradient.
    """

    Config = INSERTConfig
    one_pass = True
    needs_users = True

    def __init__(self, config: INSERTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.history, self.similar = History(), HostArrays("users")
        self.users = UserEmbedding(sizes.users, config.dim)
        self.gru = RaggedGRU(config.dim, config.dim)
        self.output = nn.Linear(3 * config.dim, config.dim)
        self.output.weight.data[:, : config.dim] += torch.eye(config.dim)

    def prepare(self, data: TrainingData) -> None:
        self.history.remember(data.sessions)
        by_user = self.history.known.sessions
        table = np.full((self.sizes.users + 1, self.config.similar_users), UNKNOWN, np.int32)  # the last row: UNKNOWN's
        if len(by_user):
            users, first = np.unique(by_user.users, return_index=True)
            wholes = Sessions(by_user.offsets[np.append(first, len(by_user))], by_user.items, users)
            closest = SessionIndex.of(wholes, self.sizes.items).partners(table.shape[1], "cosine", _SEARCH_BUDGET)
            table[users] = np.append(users, UNKNOWN)[closest.items]
        self.similar.store({"users": table})

    def forward(self, batch: Batch) -> Encoding:
        config, queries = self.config, batch.queries
        inputs = dropout(self.embedding(batch.items), config.input_dropout, self.training)
        states = self.gru(inputs, batch).index_select(0, batch.reads)  # [cases, d]
        rows = row_of(queries.offsets)[batch.read_positions]
        tastes = self.users(batch.tensor(queries.users[rows]))

        others = self.similar.arrays()["users"][queries.users]  # [rows, similar_users]
        in_their_place = queries.take(np.arange(len(queries)).repeat(config.similar_users))
        lent = self.history.known.before(replace(in_their_place, users=others.ravel(), later_log=None), self.training)
        pools = [
            self._pool(past, count, rows, states.detach(), tastes, batch)
            for past, count in ((self.history(batch), config.history_sessions), (lent, config.lent_sessions))
        ]
        return Encoding(self.output(dropout(torch.cat([states, *pools], 1), config.state_dropout, self.training)))

    def _pool(self, past: Past, count: int, rows: np.ndarray, states: Tensor, tastes: Tensor, like: Batch) -> Tensor:
        """[cases, d]. `past` has the same number of entries for each row of the batch, and `rows` is each case's."""
        offsets, listed = past.latest_sessions(count)
        if not len(listed):
            return torch.zeros_like(states)
        _, first, members = np.unique(listed.rows, return_index=True, return_inverse=True)
        pooled = Batch.of(listed[first].queries(self.config.history_length), like.device)
        offsets = offsets[:: len(past) // len(like.queries)]
        entry_offsets, entries = spans(offsets[rows], offsets[rows + 1])  # one for each case and session of its pool
        sessions, weights = self._retrieve(states, pooled, entry_offsets, members[entries])

        # The picks are known only on the device, so every one gets the room of the longest session.
        steps = torch.arange(pooled.queries.lengths.max(), device=like.device)
        present = steps < pooled.lengths[sessions][..., None]  # [cases, retrieved, longest]
        positions = pooled.offsets[sessions][..., None] + steps * present
        vectors, positions = self.embedding(pooled.items), positions.view(len(states), -1)
        cases = torch.arange(len(states), device=like.device)[:, None].expand_as(positions)
        logits = pair_dots(tastes, vectors, cases.reshape(-1), positions.view(-1)).view(present.shape)
        shares = logits.masked_fill(~present, ABSENT).softmax(2) * weights[..., None]
        return nn.functional.embedding_bag(positions, vectors, mode="sum", per_sample_weights=shares.flatten(1))

    @torch.no_grad()
    def _retrieve(
        self, states: Tensor, pooled: Batch, offsets: np.ndarray, sessions: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """The best of each case's `sessions` [cases, retrieved], as rows of `pooled`, and their weights."""
        tensor, cases, bounds = pooled.tensor, row_of(offsets), pooled.queries.offsets
        pair_offsets, events = spans(bounds[sessions], bounds[sessions + 1])
        entries = row_of(pair_offsets)
        theirs = self.gru(self.embedding(pooled.items), pooled)
        dots = pair_dots(states, theirs, tensor(cases[entries]), tensor(events))
        closeness = row_max(dots, tensor(entries), dots.new_full((len(sessions),), ABSENT))

        shape = len(states), max(int(lengths_of(offsets).max()), self.config.retrieved)
        cells = tensor(cases), tensor(np.arange(len(cases)) - offsets[cases])
        best, places = states.new_full(shape, ABSENT).index_put_(cells, closeness).topk(self.config.retrieved)
        table = places.new_zeros(shape).index_put_(cells, tensor(sessions))
        return table.gather(1, places), (best * states.shape[1] ** -0.5).softmax(1) * (best > ABSENT / 2)
