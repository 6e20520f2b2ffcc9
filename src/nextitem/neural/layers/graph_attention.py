"""GCE-GNN's two attentions: over a session's own graph, and over each item's neighbours in all sessions."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.neighbour_attention import SLOPE, attend
from nextitem.neural.layers.pairs import times_rows
from nextitem.neural.layers.products import Linear
from nextitem.neural.layers.ragged import row_softmax, row_sum
from nextitem.neural.layers.session_nodes import EDGE_KINDS


class LocalAttention(nn.Module):
    """h_i = Σ_j softmax_j(LeakyReLU(a_kind·(e_i ⊙ e_j))) e_j, over node i and its neighbours."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.kinds = nn.Linear(dim, EDGE_KINDS, bias=False)

    def forward(self, states: Tensor, edges: Tensor) -> Tensor:
        """`states` [nodes, d] and `session_edges` [3, edges] → [nodes, d]"""
        nodes, neighbours, kinds = edges
        messages = states.index_select(0, neighbours)
        logits = self.kinds(states.index_select(0, nodes) * messages).gather(1, kinds[:, None])  # [edges, 1]
        weights = row_softmax(leaky_relu(logits, SLOPE), nodes, len(states))
        return row_sum(messages * weights, nodes, len(states))


class GlobalAttention(nn.Module):
    """One round, with c the session's mean embedding and w_ij how often i and j occur near each other:

    π_ij = softmax_j(q·LeakyReLU(W4 [c ⊙ h_j ‖ w_ij]))        h_i ← ReLU(W5 dropout[h_i ‖ Σ_j π_ij h_j])
    """

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        # W4 is split, so that its d × d part acts once for each node of a session and not once for each edge.
        self.key, self.count_key = Linear(dim, dim, bias=False), nn.Parameter(torch.zeros(dim))
        self.query = nn.Parameter(torch.zeros(dim))
        self.mix = Linear(2 * dim, dim, bias=False)

    def forward(
        self, states: Tensor, means: Tensor, rows: Tensor, own: Tensor, neighbours: Tensor, counts: Tensor
    ) -> Tensor:
        """From `states` [nodes, d] and the `means` of their `rows` [nodes], new states [n, d] for the nodes `own` [n].

        `neighbours` [n, k] are nodes too, and are absent where `counts` [n, k] is 0.
        """
        keys = self.key(times_rows(states, means, rows))
        around = attend(keys, states, self.count_key, self.query, neighbours, counts)
        both = torch.cat([states.index_select(0, own), around], 1)
        return self.mix(dropout(both, self.dropout, self.training)).relu_()
