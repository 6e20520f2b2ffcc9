"""SR-GNN."""

import torch
from torch import Tensor, nn

from nextitem.core.scorer import Sizes
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig, Rate, Share
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.growing_graph import GrowingGraph, growing_graph
from nextitem.neural.layers.prefix_attention import AdditiveAttention, Pairs, prefix_starts
from nextitem.neural.layers.ragged import row_sum
from nextitem.neural.network import Encoding, Network


class SRGNNConfig(NetworkConfig):
    learning_rate: Rate = 0.002
    embedding_rate: Rate = 0.005
    input_dropout: Share = 0.4
    """Dropout on the items' vectors."""
    state_dropout: Share = 0.2
    """Dropout on the attended and the latest node."""

    space = Space(input_dropout=DROPOUT, state_dropout=DROPOUT)


class SRGNN(Network):
    """One gated step on the graph of the prefix's items, and attention over its positions (Wu et al., AAAI 2019).

        in_i = mean over predecessors k of (W_in e_k + b)        h_i = GRU(in_i ‖ out_i, e_i)
        a_j = q·σ(W1 h_t + W2 h_j + b)                           s = W3 (Σ_j a_j h_j ‖ h_t) + b

    Each prefix has a graph of its own, but a session's prefixes share the nodes whose neighbours are the same.
    """

    Config = SRGNNConfig
    one_pass = True

    def __init__(self, config: SRGNNConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        dim = config.dim
        self.messages = nn.Linear(dim, 2 * dim)  # what a node sends along its edges, and against them
        self.from_neighbours = nn.Linear(2 * dim, 3 * dim)
        self.from_node = nn.Linear(dim, 3 * dim)
        self.attention = AdditiveAttention(dim, dim, bias=True)
        self.output = nn.Linear(2 * dim, dim)
        # A session starts as a sum of its own items.
        nn.init.constant_(self.attention.score.weight, 1 / dim)
        self.output.weight.data.copy_(torch.eye(dim).repeat(1, 2))
        for layer in (self.messages, self.from_neighbours, self.from_node, self.output):
            nn.init.zeros_(layer.bias)

    def forward(self, batch: Batch) -> Encoding:
        graph = growing_graph(batch.queries.items, prefix_starts(batch), batch.read_positions)
        states = self._states(batch, graph)  # [states, dim]
        pairs = Pairs(batch.tensor(graph.pair_cases), batch.tensor(graph.pair_states))
        latest = states.index_select(0, batch.tensor(graph.latest))  # [cases, dim]
        weighted = self.attention(states, latest, pairs) * states.index_select(0, pairs.events)  # [pairs, dim]
        both = torch.cat([row_sum(weighted, pairs.cases, len(batch)), latest], 1)
        return Encoding(self.output(dropout(both, self.config.state_dropout, self.training)))

    def _states(self, batch: Batch, graph: GrowingGraph) -> Tensor:
        dim = self.config.dim
        nodes, sources, slots, shares = map(batch.tensor, (graph.nodes, graph.sources, graph.slots, graph.shares))
        inputs = dropout(self.embedding(batch.items), self.config.input_dropout, self.training)  # [events, dim]
        sent = self.messages(inputs).view(-1, dim).index_select(0, sources) * shares[:, None]  # [edges, dim]
        received = row_sum(sent, slots, 2 * len(nodes)).view(-1, 2 * dim)  # [states, 2 · dim]
        their_reset, their_update, their_new = self.from_neighbours(received).split(dim, 1)
        own_reset, own_update, own_new = self.from_node(inputs).index_select(0, nodes).split(dim, 1)
        new = torch.addcmul(their_new, (their_reset + own_reset).sigmoid_(), own_new).tanh_()
        return torch.lerp(new, inputs.index_select(0, nodes), (their_update + own_update).sigmoid_())
