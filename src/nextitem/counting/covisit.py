"""Counts of what follows what."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from nextitem.core import mapped
from nextitem.core.capacity import Need
from nextitem.core.ordering import stable_order
from nextitem.core.ragged import lengths_of, offsets_of, row_of, spans
from nextitem.core.ranking import tie_order
from nextitem.core.scorer import ModelConfig, Run, Sizes, State, TrainingData
from nextitem.core.sessions import Queries
from nextitem.core.space import Space, Span
from nextitem.counting.sparse import Sheet, SparseScorer, Votes, steps_back, write_votes

_PAIRS_A_BLOCK = 2_000_000


class CovisitConfig(ModelConfig):
    window: int = Field(20, ge=1, le=1000)
    """How many events after an item count as following it."""
    latest_items: int = Field(20, ge=1, le=1000)
    """How many of the session's latest events vote."""
    followers: int = Field(100, ge=1, le=100_000)
    """How many of each item's strongest followers are kept."""

    space = Space(window=Span(1, 50, log=True), latest_items=Span(1, 50, log=True), followers=Span(20, 500, log=True))


@dataclass(frozen=True, eq=False)
class Covisit(SparseScorer):
    """Items that often follow the session's latest ones.

    C(a, b) = Σ 1 / (j − i) over the training events x_i = a and x_j = b of one session with 0 < j − i ≤ window,
    score(v) = Σ C(x, v) / r over the latest events x, which lie r = 1..latest_items back.
    """

    Config = CovisitConfig
    learns_target = True
    config: CovisitConfig
    offsets: np.ndarray  # [items + 1] int64: the rows of C
    followers: np.ndarray  # int32, strongest first in each row
    strengths: np.ndarray  # float32

    @classmethod
    def fit(cls, data: TrainingData, config: CovisitConfig, run: Run) -> Self:
        # Rows of C are counted and cut a block at a time, so the pairs of the whole log are never held at once.
        sessions = data.sessions
        reach = mapped.joined(
            np.minimum(steps_back(run.offsets) - 1, config.window).astype(np.int16) for run in sessions.runs()
        )
        pairs = np.zeros(data.sizes.items, np.int64)
        for block in mapped.blocks(len(reach)):
            np.add.at(pairs, sessions.items[block], reach[block].astype(np.int64))
        by_item, first_event = stable_order(sessions.items), offsets_of(data.item_counts)
        block_of, blocks = offsets_of(pairs)[:-1] // _PAIRS_A_BLOCK, []
        for rows in np.split(np.arange(data.sizes.items), np.flatnonzero(np.diff(block_of)) + 1):
            events = first_event[rows[0] : rows[-1] + 2]
            chosen = by_item[events[0] : events[-1]]
            counts = _count(data, chosen, reach[chosen], events - events[0])
            blocks.append(_strongest(*counts, config.followers))
        lengths, followers, strengths = map(np.concatenate, zip(*blocks, strict=True))
        return cls(config, offsets_of(lengths), followers, strengths)

    @classmethod
    def need(cls, config: CovisitConfig, sizes: Sizes, events: int) -> Need:
        kept = 8 * min(events, sizes.items * config.followers) // 2
        return Need(memory=2 * kept, file=kept)

    def _answer(self, queries: Queries, sheet: Sheet) -> None:
        ends = queries.offsets[1:]
        voter_offsets, positions = spans(np.maximum(queries.offsets[:-1], ends - self.config.latest_items), ends)
        voters = queries.items[positions]
        offsets, entries = spans(self.offsets[voters], self.offsets[voters + 1])
        weights = self.strengths[entries] / steps_back(voter_offsets).repeat(lengths_of(offsets))
        write_votes(sheet, Votes(offsets[voter_offsets], self.followers[entries], weights))

    def state(self) -> State:
        return State(arrays={"offsets": self.offsets, "followers": self.followers, "strengths": self.strengths})

    @classmethod
    def restore(cls, state: State, config: CovisitConfig) -> Self:
        return cls(config, **state.arrays)


def _count(
    data: TrainingData, events: np.ndarray, reach: np.ndarray, row_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of C as offsets, columns and values, from each row's `events` and how many events each of those reaches."""
    from scipy.sparse import csr_array  # Slow to import, and answering queries does not need it.

    offsets, later = spans(events + 1, events + 1 + reach)
    weights = 1 if data.event_weights is None else data.event_weights[later]
    pairs = (weights / (later - events.repeat(reach)), data.sessions.items[later], offsets[row_offsets])
    counts = csr_array(pairs, shape=(len(row_offsets) - 1, data.sizes.items))
    counts.sum_duplicates()
    return counts.indptr, counts.indices.astype(np.int32), counts.data.astype(np.float32)


def _strongest(
    offsets: np.ndarray, followers: np.ndarray, strengths: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lengths, followers and strengths of rows cut to their `count` best entries."""
    # The bits of a positive float sort as it does, so one integer key orders both rows and strengths.
    keys = (row_of(offsets) << 32) - strengths.view(np.int32)
    order = stable_order(tie_order.py_func(followers))  # type: ignore[arg-type]
    order = order[stable_order(keys[order])]
    lengths = np.minimum(lengths_of(offsets), count)
    kept = order[spans(offsets[:-1], offsets[:-1] + lengths)[1]]
    return lengths, followers[kept], strengths[kept]
