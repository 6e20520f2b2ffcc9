"""What the three graph networks of the SCL paper have in common."""

from torch import Tensor, nn

from nextitem.core.scorer import Sizes
from nextitem.core.space import Space
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig
from nextitem.neural.layers.fast import unit
from nextitem.neural.layers.readout_positional import PositionalReadout, ReadoutForm
from nextitem.neural.network import Network

# The papers' own losses are sums over a batch of this size. Ours are means times this, so published weights carry over.
PAPER_BATCH = 100


class GraphConfig(NetworkConfig):
    unit_items: bool = True
    """Whether the item vectors that sessions are scored against are scaled to unit length."""
    unit_inputs: bool = True
    """Whether the item states that the read-out takes are scaled to unit length."""
    readout: ReadoutForm = "positions"
    """What the read-out attends to: items with their positions, the tanh of items alone, or plain items."""

    space = Space(unit_items=[True, False])


class GraphNetwork(Network):
    """A subclass gives items their states, and calls `initialise` once it has made its parameters."""

    def __init__(self, config: GraphConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.readout = PositionalReadout(config.dim, config.max_length, config.readout)

    def initialise(self) -> None:
        bound = self.config.dim**-0.5
        for weight in self.parameters():
            nn.init.uniform_(weight, -bound, bound)

    def item_states(self, items: Tensor) -> Tensor:
        """[n] → [n, d] the item vectors before any scaling."""
        return self.embedding(items)

    def item_vectors(self, items: Tensor) -> Tensor:
        states = self.item_states(items)
        return unit(states) if self.config.unit_items else states

    def read(self, batch: Batch, states: Tensor, of_events: Tensor) -> Tensor:
        """[rows, d] session vectors, where event e has the state `states[of_events[e]]`."""
        return self.readout(batch, unit(states) if self.config.unit_inputs else states, of_events)
