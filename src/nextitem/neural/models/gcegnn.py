"""GCE-GNN."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from nextitem.core.ragged import row_of
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch, Targets
from nextitem.neural.config import Rate, Share, Weight
from nextitem.neural.graph_network import GraphConfig, GraphNetwork
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.graph_attention import GlobalAttention, LocalAttention
from nextitem.neural.layers.host import HostArrays
from nextitem.neural.layers.item_graphs import heaviest_neighbours
from nextitem.neural.layers.readout_positional import session_means
from nextitem.neural.layers.session_nodes import nodes_of, session_edges
from nextitem.neural.network import Encoding

_BLOCK_CELLS = 2**23  # edges times dim in a block of rows, which bounds the size of its tensors
_GPU_BLOCK_CELLS = 2**27


class GCEGNNConfig(GraphConfig):
    embedding_rate: Rate = 0.005
    unit_items: bool = False
    """Whether the item vectors that sessions are scored against are scaled to unit length."""
    unit_inputs: bool = False
    """Whether the item states that the read-out takes are scaled to unit length."""
    rounds: int = Field(1, ge=1, le=2)
    """Rounds of attention on the global graph. The second makes training several times slower."""
    neighbours: int = Field(12, ge=1, le=64)
    """How many neighbours each item keeps in the global graph."""
    window: int = Field(3, ge=1, le=64)
    """How many events apart two items may be to count as neighbours."""
    global_dropout: Share = 0.2
    """Dropout inside each round."""
    local_dropout: Share = 0.0
    """Dropout on the states from the session's own graph."""
    output_dropout: Share = 0.5
    """Dropout on the states from the global graph."""
    l2: Weight = 1e-5
    """The loss gains half this times the sum of all squared parameters, which is the paper's weight decay."""

    space = Space(global_dropout=DROPOUT, local_dropout=DROPOUT, output_dropout=DROPOUT)


class GCEGNN(GraphNetwork):
    """Attention on a session's own graph and on the graph of all sessions (Wang et al., SIGIR 2020).

    logit(v) = readout(dropout(local states) + dropout(global states))·e_v
    """

    Config = GCEGNNConfig

    def __init__(self, config: GCEGNNConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.graph = HostArrays("neighbours", "counts")
        self.local = LocalAttention(config.dim)
        self.rounds = nn.ModuleList(GlobalAttention(config.dim, config.global_dropout) for _ in range(config.rounds))
        self.initialise()

    @classmethod
    def sweeps(cls, config: GCEGNNConfig) -> int:
        return 3 if config.l2 else 0

    def prepare(self, data: TrainingData) -> None:
        config = self.config
        neighbours, counts = heaviest_neighbours(data.sessions, self.sizes.items, config.window, config.neighbours)
        self.graph.store({"neighbours": neighbours, "counts": counts})

    def forward(self, batch: Batch) -> Encoding:
        config, offsets = self.config, batch.queries.offsets
        nodes = nodes_of(offsets, batch.queries.items.astype(np.int64), np.empty((self.sizes.items, 0), np.int32))
        embedded, of_events = self.embedding(batch.tensor(nodes.items)), batch.tensor(nodes.of_entries)
        local = self.local(embedded, batch.tensor(session_edges(offsets, nodes)))
        means = session_means(batch, embedded.index_select(0, of_events))

        cells = len(nodes.items) * config.neighbours**config.rounds * config.dim
        height = max(len(batch) * (_BLOCK_CELLS if means.is_cpu else _GPU_BLOCK_CELLS) // cells, 1)
        blocks = []
        for number, block_means in enumerate(means.split(height)):
            bounds = nodes.offsets[number * height : (number + 1) * height + 1]
            blocks.append(self._global(batch, bounds - bounds[0], nodes.items[bounds[0] : bounds[-1]], block_means))
        states = dropout(local, config.local_dropout, self.training)
        states = states + dropout(torch.cat(blocks), config.output_dropout, self.training)
        return Encoding(self.read(batch, states, of_events))

    def loss(self, batch: Batch, targets: Targets) -> Tensor:
        loss = super().loss(batch, targets)
        if self.config.l2:
            # Half the squares, with one factor held still so that the gradient takes one pass over the table.
            squares = torch.stack([each.view(-1) @ each.detach().view(-1) for each in self.parameters()]).sum()
            loss = loss + self.config.l2 * (squares - squares.detach() / 2)
        return loss

    def _global(self, batch: Batch, offsets: np.ndarray, items: np.ndarray, means: Tensor) -> Tensor:
        """[nodes, d] the global states of the distinct `items` of some rows, whose mean embeddings are `means`.

        Each round needs the states of one more ring of neighbours. An item that a session reaches along several paths
        has the same state on each, so it is one node.
        """
        graph, rings = self.graph.arrays(), []
        for _ in self.rounds:
            wider = nodes_of(offsets, items, graph["neighbours"])
            rings.append((batch.tensor(graph["counts"][items]), wider))
            offsets, items = wider.offsets, wider.items
        states = self.embedding(batch.tensor(items))
        for attend, (counts, nodes) in zip(self.rounds, reversed(rings), strict=True):
            rows, own, neighbours = map(batch.tensor, (row_of(nodes.offsets), nodes.of_entries, nodes.of_neighbours))
            states = attend(states, means, rows, own, neighbours, counts)
        return states
