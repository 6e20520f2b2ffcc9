"""NARM."""

import torch
from torch import nn

from nextitem.core.scorer import Sizes
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig, Share, Width
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.prefix_attention import AdditiveAttention, prefix_pairs
from nextitem.neural.layers.ragged import row_softmax, row_sum
from nextitem.neural.layers.recurrent import RaggedGRU
from nextitem.neural.network import Encoding, Network


class NARMConfig(NetworkConfig):
    hidden: Width = 100
    """The GRU's size."""
    input_dropout: Share = 0.4
    """Dropout on the items' vectors."""
    state_dropout: Share = 0.3
    """Dropout on the attended and the latest state."""

    space = Space(input_dropout=DROPOUT, state_dropout=DROPOUT)


class NARM(Network):
    """A recurrent network with attention over its own states (Li et al., CIKM 2017).

    h = GRU(dropout(e))        a = softmax_j(q·σ(W1 h_j + W2 h_t))        s = W3 dropout(Σ_j a_j h_j ‖ h_t)
    """

    Config = NARMConfig
    one_pass = True

    def __init__(self, config: NARMConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.gru = RaggedGRU(config.dim, config.hidden)
        self.attention = AdditiveAttention(config.hidden, config.hidden)
        self.output = nn.Linear(2 * config.hidden, config.dim, bias=False)
        # The output starts by undoing the GRU's input map, so that a session first resembles its own items.
        self.output.weight.data.copy_(self.gru.from_input.weight.data.chunk(3)[2].T.repeat(1, 2))

    def forward(self, batch: Batch) -> Encoding:
        inputs = dropout(self.embedding(batch.items), self.config.input_dropout, self.training)
        states, pairs = self.gru(inputs, batch), prefix_pairs(batch)  # [events, hidden]
        latest = states.index_select(0, batch.reads)  # [cases, hidden]
        weights = row_softmax(self.attention(states, latest, pairs), pairs.cases, len(batch))  # [pairs, 1]
        attended = row_sum(weights * states.index_select(0, pairs.events), pairs.cases, len(batch))
        both = dropout(torch.cat([attended, latest], 1), self.config.state_dropout, self.training)
        return Encoding(self.output(both))
