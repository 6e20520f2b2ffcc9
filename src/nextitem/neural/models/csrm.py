"""CSRM."""

from collections.abc import Iterator

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from nextitem.core.scorer import Sizes
from nextitem.core.sessions import Cases
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch
from nextitem.neural.config import Count, NetworkConfig, Share, Width
from nextitem.neural.layers.fast import dropout, unit
from nextitem.neural.layers.prefix_attention import AdditiveAttention, prefix_pairs
from nextitem.neural.layers.ragged import row_softmax, row_sum
from nextitem.neural.layers.recurrent import RaggedGRU
from nextitem.neural.network import Encoding, Network


class CSRMConfig(NetworkConfig):
    hidden: Width = 100
    """The size of both GRUs."""
    memory: int = Field(2048, ge=1, le=100_000)
    """How many of the latest training cases the memory holds."""
    neighbours: Count = 256
    """How many of them a session reads (k)."""
    input_dropout: Share = 0.4
    """Dropout on the items' vectors."""
    state_dropout: Share = 0.3
    """Dropout on the fused vector."""

    space = Space(input_dropout=DROPOUT, state_dropout=DROPOUT, neighbours=[64, 128, 256])


class CSRM(Network):
    """Two recurrent encoders, and a memory of other sessions (Wang et al., SIGIR 2019). It ignores the user.

        g = GRU1(e)_t        h = GRU2(e)        c = Σ_j softmax_j(q·σ(A h_j + B h_t)) h_j
        r = Σ_i softmax_i(cos(c, M_i)) M_i, over the k entries of the memory M that are closest to c
        f = σ(w·(c ‖ r ‖ g))        s = W dropout(f (c ‖ g) + (1 − f)(r ‖ r))

    c, r and g are standardised first. The memory holds the c of the latest training cases. It starts empty in each
    epoch, so that no case meets its own session, and it is frozen after training.
    """

    Config = CSRMConfig
    one_pass = True
    memory: Tensor

    def __init__(self, config: CSRMConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.global_gru, self.local_gru = (RaggedGRU(config.dim, config.hidden) for _ in range(2))
        self.attention = AdditiveAttention(config.hidden, config.hidden)
        self.fusion = nn.Linear(3 * config.hidden, 1, bias=False)
        self.output = nn.Linear(2 * config.hidden, config.dim, bias=False)
        self.register_buffer("memory", torch.zeros(0, config.hidden))

    def batches(self, cases: Cases, size: int, random: np.random.Generator) -> Iterator[tuple[Batch, Cases]]:
        self.memory = self.memory[:0]
        return super().batches(cases, size, random)

    def forward(self, batch: Batch) -> Encoding:
        inputs = dropout(self.embedding(batch.items), self.config.input_dropout, self.training)
        states, pairs = self.local_gru(inputs, batch), prefix_pairs(batch)  # [events, hidden]
        logits = self.attention(states, states.index_select(0, batch.reads), pairs)
        weights = row_softmax(logits, pairs.cases, len(batch))  # [pairs, 1]
        attended = row_sum(weights * states.index_select(0, pairs.events), pairs.cases, len(batch))
        parts = attended, self._recall(attended), self.global_gru(inputs, batch).index_select(0, batch.reads)
        if self.training:
            self.memory = torch.cat([self.memory, attended.detach()])[-self.config.memory :]
        own, recalled, whole = (layer_norm(part, part.shape[1:]) for part in parts)
        gate = self.fusion(torch.cat([own, recalled, whole], 1)).sigmoid()
        fused = torch.lerp(recalled.repeat(1, 2), torch.cat([own, whole], 1), gate)
        # Standardised entries are several times a GRU's, and would start with steps that are too large.
        return Encoding(self.output(dropout(fused, self.config.state_dropout, self.training)) * 0.3)

    def _recall(self, attended: Tensor) -> Tensor:
        if not len(self.memory):
            return attended
        cosines = unit(attended) @ unit(self.memory).T  # [cases, memory]
        closest, entries = cosines.topk(min(self.config.neighbours, len(self.memory)), sorted=False)
        return torch.zeros_like(cosines).scatter_(1, entries, closest.softmax(1)) @ self.memory
