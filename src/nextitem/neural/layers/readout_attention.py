"""The session encoder of the `attention` model."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nextitem.core.visits import FEATURES, visits_of
from nextitem.neural.batch import Batch
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.layers.event_types import EventTypes
from nextitem.neural.layers.fast import dropout, unit
from nextitem.neural.layers.ragged import row_softmax, row_sum

HIDDEN = 32


class Reading(NamedTuple):
    """A session vector for each row, and what went into it for each visit (a distinct item of a row)."""

    sessions: Tensor  # [rows, d] of unit length
    latest: Tensor  # [rows] the visit that holds the row's latest item
    rows: Tensor  # [visits]
    items: Tensor  # [visits]
    vectors: Tensor  # [visits, d] of unit length
    features: Tensor  # [visits, FEATURES]
    weights: Tensor  # [visits] attention


class AttentionReadout(nn.Module):
    """With x_j the unit vectors of a row's distinct items, x_t the latest and f_j their recency and count:

    a = softmax_j(MLP(f_j) + x_j·W x_t)        p = Σ_j a_j x_j        s = unit(p + MLP(p ‖ x_t))

    Every d × d product is made once a row and not once an event, which is what makes it fast. Rows are cases.
    """

    def __init__(self, dim: int, dropout: float, event_types: int = 0) -> None:
        super().__init__()
        self.dropout = dropout
        self.prior = small_network(FEATURES, HIDDEN, 1)
        self.query = nn.Linear(dim, dim)
        self.shift = small_network(2 * dim, dim, dim)
        self.query.weight.data.mul_(0.1)
        self.types = EventTypes(event_types, dim) if event_types > 1 else None

    def forward(self, batch: Batch, embedding: Embedding) -> Reading:
        visits = visits_of(batch.queries.offsets, batch.queries.items)
        latest, rows, items, features = map(batch.tensor, (visits.offsets[:-1], *visits[1:]))
        vectors = unit(embedding(items))
        inputs = dropout(vectors, self.dropout, self.training)  # [visits, d]
        last = inputs.index_select(0, latest)  # [rows, d]
        if self.types is not None:
            features, last = self.types(batch, visits, features, last)
        affinity = (self.query(last).index_select(0, rows) * inputs).sum(1)
        # Entries of unit vectors are small, hence the 3s. The first feature is ln age: attention starts as 1 / age.
        logits = torch.add(self.prior(features)[:, 0], affinity, alpha=3).sub(features[:, 0], alpha=2)
        weights = row_softmax(logits, rows, len(batch))
        pooled = row_sum(inputs * weights[:, None], rows, len(batch))
        sessions = unit(pooled.add(self.shift(torch.cat([pooled, last], 1) * 3), alpha=1 / 3))
        return Reading(sessions, latest, rows, items, vectors, features, weights)


def small_network(inputs: int, hidden: int, outputs: int, start: float = 0.1) -> nn.Sequential:
    """One hidden layer. Its output begins at `start` times the usual size, so that it first changes little."""
    last = nn.Linear(hidden, outputs, bias=False)
    last.weight.data.mul_(start)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), last)
