"""The session encoder that GCE-GNN, S²-DHCN and COTREC share."""

from typing import Literal

import torch
from torch import Tensor, nn

from nextitem.neural.batch import Batch
from nextitem.neural.layers.products import Linear
from nextitem.neural.layers.ragged import row_sum

ReadoutForm = Literal["positions", "tanh", "plain"]


class PositionalReadout(nn.Module):
    """With h_j the states of a row's events, m their mean and p_j a learned vector for the j-th latest position:

        z_j = tanh(W1 [p_j ‖ h_j])        a_j = q·σ(W2 z_j + W3 m + b)        s = Σ_j a_j h_j

    The `tanh` form has z_j = tanh(h_j), and the `plain` one z_j = h_j. Rows are cases.
    """

    def __init__(self, dim: int, max_length: int, form: ReadoutForm) -> None:
        super().__init__()
        self.form = form
        if form == "positions":
            # W1 has a half for each input. That for p_j acts once a position, and that for h_j once a state.
            self.positions = nn.Parameter(torch.zeros(max_length, dim))
            self.from_position, self.from_state = nn.Linear(dim, dim, bias=False), Linear(dim, dim, bias=False)
        self.key, self.context = Linear(dim, dim, bias=False), nn.Linear(dim, dim)
        self.query = nn.Parameter(torch.zeros(dim))

    def forward(self, batch: Batch, states: Tensor, of_events: Tensor) -> Tensor:
        """`states` [n, d] and the index of each event's state [events] → [rows, d]"""
        events = states.index_select(0, of_events)
        if self.form == "positions":
            places = self.from_position(self.positions[: int(batch.queries.lengths.max())]).index_select(0, batch.ages)
            keys = self.key(_tanh(self.from_state(states).index_select(0, of_events) + places))
        else:
            keys = self.key(_tanh(states) if self.form == "tanh" else states).index_select(0, of_events)
        context = self.context(session_means(batch, events)).index_select(0, batch.rows)
        weights = (keys + context).sigmoid_() @ self.query  # [events]
        return row_sum(events * weights[:, None], batch.rows, len(batch))


def session_means(batch: Batch, events: Tensor) -> Tensor:
    """[events, d] → [rows, d]"""
    return row_sum(events, batch.rows, len(batch)) / batch.lengths[:, None]


def _tanh(values: Tensor) -> Tensor:
    """Torch's own takes three times as long as this on some CPUs."""
    return (2 * values).sigmoid_().mul(2).sub_(1) if values.is_cpu else values.tanh()
