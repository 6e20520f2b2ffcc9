"""GRU4Rec."""

from pydantic import Field
from torch import Tensor, nn

from nextitem.core.scorer import Sizes
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig, Share
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.recurrent import RaggedGRU
from nextitem.neural.network import Encoding, Network


class GRU4RecConfig(NetworkConfig):
    hidden: int = Field(0, ge=0, le=4096)
    """The GRU's size, which a linear layer then maps to dim. 0 makes it dim, with no such layer."""
    input_dropout: Share = 0.4
    """Dropout on the items' vectors."""
    state_dropout: Share = 0.2
    """Dropout on the GRU's output."""


class GRU4Rec(Network):
    """A recurrent network over the session (Hidasi et al., ICLR 2016; Hidasi & Karatzoglou, CIKM 2018).

        h_t = GRU(dropout(e_t), h_{t−1})        logit(v) = dropout(h_t)·e_v + b_v

    One table serves input and output. Gradients flow through whole sessions, where the original stops them at
    every event.
    """

    Config = GRU4RecConfig
    one_pass = True

    def __init__(self, config: GRU4RecConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.bias = Embedding(sizes.items, 1, deviation=0)
        self.gru = RaggedGRU(config.dim, config.hidden or config.dim)
        self.output = nn.Linear(config.hidden, config.dim) if config.hidden else nn.Identity()

    def forward(self, batch: Batch) -> Encoding:
        inputs = dropout(self.embedding(batch.items), self.config.input_dropout, self.training)  # [events, dim]
        states = self.gru(inputs, batch).index_select(0, batch.reads)  # [cases, hidden]
        return Encoding(self.output(dropout(states, self.config.state_dropout, self.training)))

    def item_bias(self, items: Tensor) -> Tensor:
        return self.bias(items)[:, 0]
