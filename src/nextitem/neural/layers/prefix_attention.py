"""Attention from each case of a batch over the events of its prefix, as NARM, STAMP and SR-GNN have it."""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from nextitem.core.ragged import row_of, spans
from nextitem.neural.batch import Batch


class Pairs(NamedTuple):
    """One entry for each case and each event of its prefix, so nothing is padded or masked."""

    cases: Tensor  # [pairs]
    events: Tensor  # [pairs] flat positions in the batch


def prefix_starts(batch: Batch) -> np.ndarray:
    """[cases] the flat position at which each case's row begins."""
    offsets = batch.queries.offsets
    return offsets[offsets.searchsorted(batch.read_positions, side="right") - 1]


def prefix_pairs(batch: Batch) -> Pairs:
    offsets, events = spans(prefix_starts(batch), batch.read_positions + 1)
    return Pairs(batch.tensor(row_of(offsets)), batch.tensor(events))


class AdditiveAttention(nn.Module):
    """a = q·σ(W_key key + W_query query), with each product made once and not once a pair."""

    def __init__(self, keys: int, queries: int, bias: bool = False) -> None:
        super().__init__()
        self.key = nn.Linear(keys, keys, bias=False)
        self.query = nn.Linear(queries, keys, bias=bias)
        self.score = nn.Linear(keys, 1, bias=False)

    def forward(self, keys: Tensor, queries: Tensor, pairs: Pairs) -> Tensor:
        """`keys` [events, keys] and `queries` [cases, queries] → [pairs, 1]"""
        both = self.key(keys).index_select(0, pairs.events).add_(self.query(queries).index_select(0, pairs.cases))
        return self.score(both.sigmoid_())
