"""COTREC."""

from itertools import accumulate

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.space import Space, Span
from nextitem.neural.batch import Batch, Targets
from nextitem.neural.config import Rate, SCLConfig, Weight
from nextitem.neural.graph_network import PAPER_BATCH, GraphConfig, GraphNetwork
from nextitem.neural.layers.fast import unit
from nextitem.neural.layers.item_graphs import line_graph, transition_graph
from nextitem.neural.layers.products import dot_products
from nextitem.neural.layers.propagation import Graph, Spread
from nextitem.neural.layers.readout_positional import session_means
from nextitem.neural.losses.divergence import divergence
from nextitem.neural.losses.softmax import cross_entropy
from nextitem.neural.losses.views import View, cotraining
from nextitem.neural.network import Encoding


class COTRECConfig(GraphConfig):
    embedding_rate: Rate = 0.003
    scl: SCLConfig = SCLConfig(sample=2048)
    layers: int = Field(2, ge=0, le=16)
    """Layers of each view."""
    scale: Rate = 10.0
    """The length of session vectors."""
    cotraining: Weight = 0.01
    """The weight of the loss by which the views teach each other, as for a sum over 100 cases. 0 turns it off."""
    divergence: Weight = 0.005
    """The weight of the loss that keeps the views apart, as for a sum over 100 cases. 0 turns it off."""
    epsilon: Rate = 0.2
    """How far the divergence moves each item vector."""

    space = Space(layers=[1, 2, 3], scale=Span(8.0, 24.0, log=True), cotraining=[0, 0.001, 0.01])


class COTREC(GraphNetwork):
    """Co-training of an item view and a session view (Xia et al., CIKM 2021).

        X_l = A X_{l−1} W_l        X = mean(E, unit(X_1), unit(X_2))        logit(v) = scale · unit(readout(X))·x_v

    A holds the transitions between items. The session view has the same layers on the graph of overlaps between a
    batch's sessions, and serves only in training. Both of its losses work on the items that a step draws.
    """

    Config = COTRECConfig

    def __init__(self, config: COTRECConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.graph = Graph.without_edges(sizes.items)
        self.item_weights = nn.Parameter(torch.zeros(config.layers, config.dim, config.dim))
        self.session_weights = nn.Parameter(torch.zeros(config.layers, config.dim, config.dim))
        self.initialise()

    @classmethod
    def sweeps(cls, config: COTRECConfig) -> int:
        return 2 + 2 * config.layers

    def prepare(self, data: TrainingData) -> None:
        self.graph = Graph(transition_graph(data.sessions, self.sizes.items))

    def propagate(self) -> None:
        self._layers = _factored_layers(self.graph, self.embedding.weight, self.item_weights)

    def item_states(self, items: Tensor) -> Tensor:
        return _mean_of_layers(self.embedding(items), self._layers, items)

    def forward(self, batch: Batch) -> Encoding:
        return Encoding(self._item_view(batch)[0])

    def loss(self, batch: Batch, targets: Targets) -> Tensor:
        config, drawn = self.config, targets.negatives.items
        sessions, latest = self._item_view(batch)
        vectors = self.item_vectors(torch.cat([targets.items, drawn]))
        target_vectors, candidates = vectors.split([len(batch), len(drawn)])
        loss = cross_entropy(sessions, (sessions * target_vectors).sum(1), candidates, None, targets)
        if not (config.cotraining or config.divergence):
            return loss

        events = self.embedding(batch.items)
        lines = Graph(line_graph(batch.queries.offsets, batch.queries.items), batch.device)
        means = session_means(batch, events)
        others = _mean_of_layers(means, _factored_layers(lines, means, self.session_weights))
        if config.cotraining:
            item_view = View(sessions, unit(latest) if config.unit_items else latest, candidates)
            session_view = View(others, events.index_select(0, batch.reads), self.embedding(drawn))
            loss = loss + config.cotraining * PAPER_BATCH * cotraining(item_view, session_view, self.sizes.items)
        if config.divergence:
            apart = divergence((sessions, others), vectors, targets, config.epsilon)
            loss = loss + config.divergence * PAPER_BATCH * apart
        return loss

    def _item_view(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[rows, d] twice: the session vectors, and the states of the rows' latest items."""
        items, of_events = np.unique(batch.queries.items.astype(np.int64), return_inverse=True)
        states = self.item_states(batch.tensor(items))
        sessions = self.config.scale * unit(self.read(batch, states, batch.tensor(of_events)))
        return sessions, states.index_select(0, batch.tensor(of_events[batch.read_positions]))


def _factored_layers(graph: Graph, start: Tensor, weights: Tensor) -> list[tuple[Spread, Tensor]]:
    """Each X_l as A^l X_0 and W_1 ⋯ W_l, so that the dense product is left for only the rows that are wanted."""
    return list(zip(graph.powers(start, len(weights)), accumulate(weights.unbind(), torch.matmul), strict=True))


def _mean_of_layers(start: Tensor, layers: list[tuple[Spread, Tensor]], rows: Tensor | None = None) -> Tensor:
    return sum((unit(dot_products(spread(rows), weight.T)) for spread, weight in layers), start) / (len(layers) + 1)
