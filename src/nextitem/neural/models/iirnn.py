"""II-RNN."""

from typing import Literal

import torch
from torch import Tensor, nn

from nextitem.core.scorer import Sizes, TrainingData
from nextitem.neural.batch import Batch
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.history import History
from nextitem.neural.layers.past_sessions import PastSessions, PastSessionsConfig
from nextitem.neural.layers.ragged import row_sum
from nextitem.neural.layers.recurrent import RaggedGRU
from nextitem.neural.network import Encoding, Network


class IIRNNConfig(PastSessionsConfig):
    summary: Literal["mean", "state"] = "mean"
    """What stands for an earlier session: the mean of its items' vectors, or the inner GRU's last state."""


class IIRNN(Network):
    """An outer recurrent network over the user's sessions starts an inner one (Ruocco et al., DLRS 2017).

        h_0 = GRU_outer(the summaries of the user's latest sessions), or 0 without any
        h_t = GRU_inner(e_t, h_{t−1})        logit(v) = h_t·e_v + b_v

    No gradient enters the summaries. They are made afresh for each batch, the inner GRU starting from 0, where the
    original keeps a queue of them for each user.
    """

    Config = IIRNNConfig
    one_pass = True
    needs_users = True

    def __init__(self, config: IIRNNConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.history = History()
        self.bias = Embedding(sizes.items, 1, deviation=0)
        self.inner, self.outer = (RaggedGRU(config.dim, config.dim) for _ in range(2))

    def prepare(self, data: TrainingData) -> None:
        self.history.remember(data.sessions)

    def item_bias(self, items: Tensor) -> Tensor:
        return self.bias(items)[:, 0]

    def forward(self, batch: Batch) -> Encoding:
        config, initial = self.config, None
        past = PastSessions.of(self.history(batch), config.history_sessions)
        if past.list_count:
            summaries = self._summaries(past.batch(batch, config.history_length))
            states = self.outer.over(dropout(summaries, config.state_dropout, self.training), past.offsets)
            last = nn.functional.pad(states.index_select(0, batch.tensor(past.offsets[1:] - 1)), (0, 0, 0, 1))
            initial = dropout(last.index_select(0, batch.tensor(past.lists)), config.state_dropout, self.training)
        inputs = dropout(self.embedding(batch.items), config.input_dropout, self.training)
        states = self.inner(inputs, batch, initial).index_select(0, batch.reads)
        return Encoding(dropout(states, config.state_dropout, self.training))

    @torch.no_grad()
    def _summaries(self, sessions: Batch) -> Tensor:
        vectors = self.embedding(sessions.items)
        if self.config.summary == "state":
            return self.inner(vectors, sessions).index_select(0, sessions.reads)
        return row_sum(vectors, sessions.rows, len(sessions)) / sessions.lengths[:, None]
