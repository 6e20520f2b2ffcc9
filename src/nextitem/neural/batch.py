"""Ragged batches: what a network is shown, and what it is asked to predict."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from nextitem.core.ragged import offsets_of, row_of, spans
from nextitem.core.sessions import Cases, Prefixes, Queries, Sessions
from nextitem.neural.device import to_device

_HOSTS = ("cpu",)


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of events laid end to end, oldest first, with no padding and no empty row.

    A network gives one session vector for each of the flat positions in `reads`, from the events of that row up to
    and including it. Unless the network is `one_pass`, those are the rows' last events, so a row is a case.
    """

    queries: Queries
    read_positions: np.ndarray  # [cases]
    device: torch.device
    source: _Source | None = field(default=None, kw_only=True)  # with it, tensors of events are made on the device

    @classmethod
    def of(cls, queries: Queries, device: torch.device) -> Batch:
        return cls(queries, queries.offsets[1:] - 1, device)

    def __len__(self) -> int:
        return len(self.read_positions)

    def tensor(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.device)

    @cached_property
    def items(self) -> Tensor:
        """[events]"""
        if self.source is None:
            return self.tensor(self.queries.items.astype(np.int64))
        return self.source.items[self.tensor(self.source.starts)[self.rows] + self.places].long()

    @cached_property
    def offsets(self) -> Tensor:
        """[rows + 1]"""
        return self.tensor(self.queries.offsets)

    @cached_property
    def lengths(self) -> Tensor:
        """[rows]"""
        return self.offsets.diff()

    @cached_property
    def rows(self) -> Tensor:
        """[events] the row of each event."""
        if self.source is None:
            return self.tensor(row_of(self.queries.offsets))
        return torch.repeat_interleave(self.lengths, output_size=len(self.queries.items))

    @cached_property
    def reads(self) -> Tensor:
        """[cases] the flat position of each case's latest event."""
        return self.tensor(self.read_positions)

    @cached_property
    def places(self) -> Tensor:
        """[events] 0 for the first event of its row."""
        return torch.arange(len(self.rows), device=self.device) - self.offsets[self.rows]

    @cached_property
    def ages(self) -> Tensor:
        """[events] 0 for the last event of its row."""
        return self.lengths[self.rows] - 1 - self.places


class _Source(NamedTuple):
    items: Tensor  # [the log's events] int32
    starts: np.ndarray  # [rows] where each row begins there


_resident: WeakKeyDictionary[Sessions, dict[torch.device, Tensor | None]] = WeakKeyDictionary()


def _source(prefixes: Prefixes, queries: Queries, device: torch.device) -> _Source | None:
    """A GPU is given the log's items once, and then only a few numbers a row. Rows must not skip unknown items."""
    if device.type in _HOSTS:
        return None
    copies, items = _resident.setdefault(prefixes.sessions, {}), prefixes.sessions.items
    if device not in copies:
        copies[device] = torch.tensor(items, device=device) if items.min() >= 0 else None
    return None if (copy := copies[device]) is None else _Source(copy, prefixes.ends - queries.lengths)


class Negatives(NamedTuple):
    """The items that stand for the catalogue in a step's softmax."""

    items: Tensor  # [m] distinct and ascending
    log_weights: Tensor  # [m] ln of how many items each stands for


class Targets(NamedTuple):
    items: Tensor  # [cases]
    negatives: Negatives
    barred: Tensor | None  # [cases] an item that cannot be the target (a reload), and so stays out of the softmax


def separate_batches(cases: Cases, size: int, max_length: int, device: torch.device) -> Iterator[tuple[Batch, Cases]]:
    """Each case as a row of its own, in the order given."""
    for start in range(0, len(cases), size):
        chosen = cases[start : start + size]
        queries = chosen.prefixes.queries(max_length)
        yield Batch(queries, queries.offsets[1:] - 1, device, source=_source(chosen.prefixes, queries, device)), chosen


def one_pass_batches(
    cases: Cases, size: int, max_length: int, device: torch.device, random: np.random.Generator
) -> Iterator[tuple[Batch, Cases]]:
    """The cases of a session share one row, and rows come in random order. `cases` must be in log order.

    A session longer than `max_length` is cut into several rows.
    """
    prefixes = cases.prefixes
    window_starts = prefixes.ends - 1 - (prefixes.ends - 1 - prefixes.starts) % max_length  # [cases]
    bounds = np.append(np.flatnonzero(np.diff(window_starts, prepend=-1)), len(cases))  # [windows + 1]
    order = random.permutation(len(bounds) - 1)
    filled = offsets_of(np.diff(bounds)[order])
    cuts = np.unique(np.append(np.searchsorted(filled, np.arange(0, len(cases), size)), len(order)))
    for start, stop in pairwise(cuts):
        windows = order[start:stop]
        case_offsets, members = spans(bounds[windows], bounds[windows + 1])
        last = bounds[windows + 1] - 1
        queries = prefixes[last].queries(prefixes.ends[last] - window_starts[last])
        reads = queries.offsets[row_of(case_offsets)] + prefixes.ends[members] - 1 - window_starts[members]
        yield Batch(queries, reads, device, source=_source(prefixes[last], queries, device)), cases[members]
