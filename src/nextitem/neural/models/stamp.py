"""STAMP."""

import numpy as np
import torch
from torch import nn

from nextitem.core.scorer import Sizes
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig, Share
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.prefix_attention import AdditiveAttention, prefix_pairs, prefix_starts
from nextitem.neural.layers.ragged import row_sum
from nextitem.neural.network import Encoding, Network


class STAMPConfig(NetworkConfig):
    dropout: Share = 0.4
    """Dropout on the items' vectors."""
    bias: bool = True
    """Whether the two output layers have biases, as in RecBole. The authors' code has none."""

    space = Space(dropout=DROPOUT)


class STAMP(Network):
    """Attention over the session's items, multiplied by the latest of them (Liu et al., KDD 2018).

    m = mean_j e_j        a_j = q·σ(W1 e_j + W2 e_t + W3 m)        s = tanh(W4 (m + Σ_j a_j e_j)) ⊙ tanh(W5 e_t)
    """

    Config = STAMPConfig
    one_pass = True

    def __init__(self, config: STAMPConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.attention = AdditiveAttention(config.dim, 2 * config.dim)
        self.general = nn.Linear(config.dim, config.dim, bias=config.bias)
        self.current = nn.Linear(config.dim, config.dim, bias=config.bias)
        if config.bias:  # the second factor starts as an open gate, so that a session first resembles its own items
            nn.init.eye_(self.general.weight)
            nn.init.ones_(self.current.bias)

    def forward(self, batch: Batch) -> Encoding:
        inputs = dropout(self.embedding(batch.items), self.config.dropout, self.training)  # [events, dim]
        pairs, latest = prefix_pairs(batch), inputs.index_select(0, batch.reads)
        lengths = batch.tensor((batch.read_positions + 1 - prefix_starts(batch)).astype(np.float32))
        members = inputs.index_select(0, pairs.events)  # [pairs, dim]
        mean = row_sum(members, pairs.cases, len(batch)) / lengths[:, None]
        weights = self.attention(inputs, torch.cat([latest, mean], 1), pairs)  # [pairs, 1]
        attended = mean + row_sum(weights * members, pairs.cases, len(batch))
        return Encoding(self.general(attended).tanh() * self.current(latest).tanh())
