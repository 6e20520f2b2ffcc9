"""S²-DHCN."""

import numpy as np
from pydantic import Field
from torch import Tensor

from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.space import Space
from nextitem.neural.batch import Batch, Targets
from nextitem.neural.config import SCLConfig, Share, Weight
from nextitem.neural.graph_network import PAPER_BATCH, GraphConfig, GraphNetwork
from nextitem.neural.layers.item_graphs import hypergraph, line_graph
from nextitem.neural.layers.propagation import Graph
from nextitem.neural.layers.readout_positional import ReadoutForm, session_means
from nextitem.neural.losses.views import discrimination
from nextitem.neural.network import Encoding


class DHCNConfig(GraphConfig):
    scl: SCLConfig = SCLConfig(sample=4096)
    readout: ReadoutForm = "tanh"
    """What the read-out attends to: items with their positions, the tanh of items alone, or plain items."""
    layers: int = Field(3, ge=0, le=16)
    """Propagation steps, on the hypergraph and on the line graph."""
    min_weight: Share = 0.0
    """Entries of the propagation matrix under this are dropped. Each of its rows sums to 1 before that."""
    contrastive: Weight = 0.0
    """The weight of the network's own contrastive loss, as for a sum over 100 cases. The paper has 0.01 or 0.02."""

    space = Space(layers=[1, 2, 3], contrastive=[0, 0.01, 0.02])


class DHCN(GraphNetwork):
    """Convolution on a hypergraph whose edges are the training prefixes (Xia et al., AAAI 2021).

        A = D⁻¹ H B⁻¹ Hᵀ        X = mean(E, AE, A²E, A³E)        logit(v) = readout(X)·x_v

    Its own loss contrasts each session with a second view, from the graph of overlaps between a batch's sessions.
    """

    Config = DHCNConfig

    def __init__(self, config: DHCNConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.graph = Graph.without_edges(sizes.items)
        self.initialise()

    @classmethod
    def sweeps(cls, config: DHCNConfig) -> int:
        return 6

    def prepare(self, data: TrainingData) -> None:
        config = self.config
        self.graph = Graph(hypergraph(data.cases.prefixes, self.sizes.items, config.max_length, config.min_weight))

    def propagate(self) -> None:
        self._states = self.graph.mean_of_powers(self.embedding.weight, self.config.layers)

    def item_states(self, items: Tensor) -> Tensor:
        return self._states(items)

    def forward(self, batch: Batch) -> Encoding:
        items, of_events = map(batch.tensor, np.unique(batch.queries.items.astype(np.int64), return_inverse=True))
        return Encoding(self.read(batch, self.item_states(items), of_events))

    def loss(self, batch: Batch, targets: Targets) -> Tensor:
        encoding = self(batch)
        loss = self.cross_entropy(encoding, targets)
        if weight := self.config.contrastive:
            lines = Graph(line_graph(batch.queries.offsets, batch.queries.items), batch.device)
            others = lines.mean_of_powers(session_means(batch, self.embedding(batch.items)), self.config.layers)()
            loss = loss + weight * PAPER_BATCH * discrimination(encoding.sessions, others)
        return loss
