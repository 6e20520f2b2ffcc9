"""What was done with the session's items, as changes to the inputs of the `attention` read-out."""

import numpy as np
import torch
from torch import Tensor, nn

from nextitem.core.ragged import row_of
from nextitem.core.visits import FEATURES, Visits
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.batch import Batch
from nextitem.neural.layers.ragged import row_sum

_BARE_SHARE = 0.2
PACE = 10.0  # few cases hold a rare type, so its weights must move far in few steps


class EventTypes(nn.Module):
    """Each type that an item has had shifts its features. The row's latest type shifts all of them, and also scales
    and shifts the latest item's vector, so that a cart can lead elsewhere than a view of the same item.

    An event without a type changes nothing. Training shows a share of its rows that way, as requests may come.
    """

    def __init__(self, types: int, dim: int) -> None:
        super().__init__()
        self.of_item = nn.Parameter(torch.zeros(types, FEATURES))
        self.of_latest = nn.Parameter(torch.zeros(types, FEATURES + 2 * dim))

    def forward(self, batch: Batch, visits: Visits, features: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        """The changed `features` [visits, FEATURES] and `last` [rows, d]."""
        queries, count, dim = batch.queries, len(self.of_item), last.shape[1]
        if queries.event_types is None:
            return features, last
        types, rows = queries.event_types.astype(np.int64), row_of(queries.offsets)
        if self.training:
            types[(torch.rand(len(batch)).numpy() < _BARE_SHARE)[rows]] = UNKNOWN
        typed = (types != UNKNOWN) & (types < count)

        keys = (visits.rows << 32) + visits.items
        order = np.argsort(keys)
        visit_of = order[keys[order].searchsorted((rows << 32) + queries.items)]
        had_visits, had_types = map(batch.tensor, np.divmod(np.unique((visit_of * count + types)[typed]), count))
        had = row_sum(self.of_item.index_select(0, had_types), had_visits, len(features))

        ends = queries.offsets[1:] - 1
        latest = self.of_latest.index_select(0, batch.tensor(types[ends] * typed[ends]))
        of_row, scales, shifts = (latest * batch.tensor(typed[ends])[:, None]).split([FEATURES, dim, dim], 1)
        features = features + PACE * (had + of_row.index_select(0, batch.tensor(visits.rows)))
        return features, last * (1 + PACE * scales) + shifts
