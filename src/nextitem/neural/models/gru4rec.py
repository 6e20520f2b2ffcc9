"""GRU4Rec."""

from pydantic import Field
from torch import Tensor, nn

from nextitem.core.scorer import Sizes
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig, Rate, Share, Weight
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.layers.fast import dropout, unit
from nextitem.neural.layers.recurrent import RaggedGRU
from nextitem.neural.network import Encoding, Network

_INPUT_GAIN = 3.0


class GRU4RecConfig(NetworkConfig):
    learning_rate: Rate = 0.002
    embedding_rate: Rate = 0.02
    scale: Weight = 12.0
    """What cosines are multiplied by to give logits. 0 gives the original's plain dot products."""
    hidden: int = Field(0, ge=0, le=4096)
    """The GRU's size, which a linear layer then maps to dim. 0 makes it dim, with no such layer."""
    input_dropout: Share = 0.25
    """Dropout on the items' vectors."""
    state_dropout: Share = 0.0
    """Dropout on the GRU's output."""

    space = Space(input_dropout=DROPOUT, state_dropout=DROPOUT)


class GRU4Rec(Network):
    """A recurrent network over the session (Hidasi et al., ICLR 2016; Hidasi & Karatzoglou, CIKM 2018).

        h_t = GRU(dropout(e_t), h_{t−1})        logit(v) = scale · cos(dropout(h_t), e_v) + b_v

    One table of unit vectors serves input and output. The original has plain dot products, which learn more slowly
    and end lower. Gradients flow through whole sessions, where the original stops them at every event.
    """

    Config = GRU4RecConfig
    one_pass = True

    def __init__(self, config: GRU4RecConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.bias = Embedding(sizes.items, 1, deviation=0)
        self.gru = RaggedGRU(config.dim, config.hidden or config.dim)
        # It starts as a moving average of its inputs, which it would otherwise take many epochs to find.
        nn.init.eye_(self.gru.from_input.weight.data.chunk(3)[2]).mul_(_INPUT_GAIN)
        self.gru.from_state.weight.data.mul_(0.1)
        self.output = nn.Linear(config.hidden, config.dim) if config.hidden else nn.Identity()

    def forward(self, batch: Batch) -> Encoding:
        inputs = dropout(self.item_vectors(batch.items), self.config.input_dropout, self.training)  # [events, dim]
        states = self.gru(inputs, batch).index_select(0, batch.reads)  # [cases, hidden]
        sessions = self.output(dropout(states, self.config.state_dropout, self.training))
        return Encoding(unit(sessions) * self.config.scale if self.config.scale else sessions)

    def item_vectors(self, items: Tensor) -> Tensor:
        return unit(self.embedding(items)) if self.config.scale else self.embedding(items)

    def item_bias(self, items: Tensor) -> Tensor:
        return self.bias(items)[:, 0]
