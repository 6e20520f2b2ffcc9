"""The index from items to sessions, and the search for sessions that resemble a query.

The index numbers sessions by the time of their last event, so each item's list is sorted by time. A search reads only
the part of a list that is nearest in time to the query, which bounds its cost however popular the item is.
`find_matches` gives the recent sessions that share an item, and `most_similar` the best ones of any age.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from nextitem.core.capacity import Need
from nextitem.core.compiled import kernel
from nextitem.core.distinct import latest_distinct
from nextitem.core.ordering import counts_of, stable_order
from nextitem.core.ragged import offsets_of, row_of
from nextitem.core.ranking import Allowed, Ranking, select_sparse, tie_order
from nextitem.core.sessions import Queries, Sessions
from nextitem.core.threads import over_rows
from nextitem.core.vocabulary import UNKNOWN

Measure = Literal["jaccard", "cosine"]

_LONGEST_QUERY = 200
_LONGEST_SCAN = 64
_LEAST_BUDGET = 50_000
_MATCHING_BUDGET = 20_000_000_000
_SKETCH_BITS = 56
_LARGEST_SKETCHED_SIZE = 127


class SessionIndex(NamedTuple):
    """Sessions as sets of items, and for each item the sessions that hold it. Numba kernels take it whole."""

    rows: np.ndarray  # [sessions] int32: each session's number in the `Sessions` that were indexed
    users: np.ndarray  # [sessions] int32
    ended: np.ndarray  # [sessions] int64, rising: see `end_times`
    timed: np.ndarray  # [1] bool: whether `ended` holds real times
    sketches: np.ndarray  # [sessions] int64: a bit for each item and, above those, the number of items
    offsets: np.ndarray  # [sessions + 1] int64 into the next two
    items: np.ndarray  # [entries] int32: each session's distinct items, in the order of their last occurrence
    positions: np.ndarray  # [entries] int32: where in the session that is
    item_offsets: np.ndarray  # [items + 1] int64 into the next two
    holders: np.ndarray  # [entries] int32: the sessions that hold each item, rising
    places: np.ndarray  # [entries] int32: the item's place among that session's entries

    @classmethod
    def of(cls, sessions: Sessions, item_count: int) -> SessionIndex:
        ended = end_times(sessions)
        rows = stable_order(ended)
        ordered = Sessions(sessions.offsets, sessions.items, sessions.users).take(rows)
        backwards = Sessions(ordered.offsets[-1] - ordered.offsets[::-1], ordered.items[::-1], ordered.users[::-1])
        is_last = ~backwards.repeats()[::-1]
        sets = ordered.keep_events(is_last)
        holders = row_of(sets.offsets).astype(np.int32)
        holders_by_item = holders[by_item := stable_order(sets.items)]
        bits = np.bitwise_or.reduceat(_sketch_bit.py_func(np.arange(item_count))[sets.items], sets.offsets[:-1])
        index = cls(
            rows=rows.astype(np.int32),
            users=sets.users,
            ended=ended[rows],
            timed=np.array([sessions.times is not None]),
            sketches=bits | (np.minimum(sets.lengths, _LARGEST_SKETCHED_SIZE) << _SKETCH_BITS),
            offsets=sets.offsets,
            items=sets.items,
            positions=(np.flatnonzero(is_last) - ordered.offsets[holders]).astype(np.int32),
            item_offsets=offsets_of(counts_of(sets.items, item_count)),
            holders=holders_by_item,
            places=(by_item - sets.offsets[holders_by_item]).astype(np.int32),
        )
        return cls.from_arrays(index.to_arrays())

    @staticmethod
    def need(events: int) -> Need:
        return Need(memory=60 * events, file=16 * events)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self._asdict()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> SessionIndex:
        return cls(*(read_only(arrays[name]) for name in cls._fields))

    def times_of(self, queries: Queries) -> np.ndarray:
        """[rows] when each query is asked, on the scale of `ended`. Without times that is just as training ends."""
        return (
            queries.asked_at if queries.asked_at is not None and self.timed[0] else self.ended[-1:].repeat(len(queries))
        )

    def most_similar(self, queries: Queries, k: int, measure: Measure = "jaccard", budget: int = 100_000) -> Ranking:
        """The k indexed sessions that are most similar to each query, as numbers in the indexed `Sessions`.

        Only sessions that share an item are listed, and their similarities are exact. So is the choice, unless the
        search needs more than about half of `budget` entries of the index; popular items then bring in only their
        sessions nearest in time. A query counts with its latest 200 distinct items.
        """
        nobody = np.full(len(queries), UNKNOWN, np.int32)
        return self._search(queries.offsets, queries.items, self.times_of(queries), nobody, nobody, k, measure, budget)

    def partners(self, k: int = 1, measure: Measure = "jaccard", budget: int | None = None) -> Ranking:
        """`most_similar` for each indexed session, in its original order, among the sessions of other users.

        Anonymous sessions count as a user each. The default budget falls as the log grows, so small logs are exact.
        """
        budget = budget or max(_LEAST_BUDGET, _MATCHING_BUDGET // len(self.rows))
        selves = np.arange(len(self.rows), dtype=np.int32)
        best = self._search(self.offsets, self.items, self.ended, selves, self.users, k, measure, budget)
        original = np.argsort(self.rows)
        return Ranking(best.items[original], best.scores[original])

    def _search(
        self,
        offsets: np.ndarray,
        items: np.ndarray,
        times: np.ndarray,
        barred_sessions: np.ndarray,
        barred_users: np.ndarray,
        k: int,
        measure: Measure,
        budget: int,
    ) -> Ranking:
        rows = len(times)
        best, allowed = Ranking.empty(rows, k), Allowed.everything(rows)
        asked = _Asked(*map(read_only, (offsets, items, times, barred_sessions, barred_users)))
        jaccard = measure == "jaccard"
        over_rows(lambda start, stop: _search(self, asked, jaccard, budget, best, allowed, start, stop), rows)
        return best


class Matches(NamedTuple):
    """Sessions that share items with a query, rising."""

    sessions: np.ndarray  # int32
    overlaps: np.ndarray  # float64: the summed weights of the shared items
    first_shared: np.ndarray  # int32: the first of the query's items that the session holds
    last_place: np.ndarray  # int32: the session's last entry that the query holds


class _Asked(NamedTuple):
    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray
    barred_sessions: np.ndarray
    barred_users: np.ndarray


def end_times(sessions: Sessions) -> np.ndarray:
    """[sessions] int64: the time of each session's last event or, in a log without times, the session's number."""
    return np.arange(len(sessions)) if sessions.times is None else sessions.times[sessions.offsets[1:] - 1]


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that Numba types like a map of a model file, so that fitted and loaded models share compiled code."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel
def similarity(shared: float, ours: float, theirs: float, jaccard: bool) -> float:
    """Jaccard or cosine, from the product of two vectors and their squared lengths, which for sets are sizes."""
    return shared / (ours + theirs - shared) if jaccard else shared / np.sqrt(ours * theirs)


@kernel
def _nearest(sessions: np.ndarray, start: int, stop: int, ended: np.ndarray, time: int, count: int) -> tuple[int, int]:
    """The range of the `count` sessions in the rising `sessions[start:stop]` that ended nearest to `time`."""
    if stop - start <= count:
        return start, stop
    if ended[sessions[stop - 1]] <= time:
        return stop - count, stop
    low, high = start, stop - count
    while low < high:
        middle = (low + high) // 2
        if time - ended[sessions[middle]] >= ended[sessions[middle + count]] - time:
            low = middle + 1
        else:
            high = middle
    return low, low + count


@kernel
def find_matches(index: SessionIndex, items: np.ndarray, weights: np.ndarray, time: int, count: int) -> Matches:
    """The `count` sessions nearest to `time` among those that hold any of the distinct `items`.

    Such a session is also among the nearest `count` of each item that it holds, so merging those gives exact overlaps.
    """
    holders, places, item_offsets = index.holders, index.places, index.item_offsets
    room = 0
    for item in items:
        room += item_offsets[item + 1] - item_offsets[item]
    room = min(room, 2 * count)
    # Each merge reads the matches so far from one half of these arrays and writes to the other.
    sessions, overlaps = np.empty(2 * room, np.int32), np.empty(2 * room, np.float64)
    first_shared, last_place = np.empty(2 * room, np.int32), np.empty(2 * room, np.int32)
    start = stop = 0
    for number in range(len(items)):
        item, weight = items[number], weights[number]
        new, end = _nearest(holders, item_offsets[item], item_offsets[item + 1], index.ended, time, count)
        old = start
        out = start = number % 2 * room
        while old < stop or new < end:
            if new == end or (old < stop and sessions[old] <= holders[new]):
                sessions[out], overlaps[out] = sessions[old], overlaps[old]
                first_shared[out], last_place[out] = first_shared[old], last_place[old]
                if new < end and sessions[old] == holders[new]:
                    overlaps[out] += weight
                    if places[new] > last_place[out]:
                        last_place[out] = places[new]
                    new += 1
                old += 1
            else:
                sessions[out], overlaps[out] = holders[new], weight
                first_shared[out], last_place[out] = number, places[new]
                new += 1
            out += 1
        start, stop = _nearest(sessions, start, out, index.ended, time, count)
    return Matches(sessions[start:stop], overlaps[start:stop], first_shared[start:stop], last_place[start:stop])


@kernel
def _sketch_bit(item: Any) -> Any:
    return np.int64(1) << (np.int64(item) * 2654435761 >> 16) % _SKETCH_BITS


@kernel
def _count_bits(bits: int) -> int:
    count = 0
    while bits:  # LLVM turns this loop into one instruction
        bits &= bits - 1
        count += 1
    return count


@kernel
def _rarest_first(items: np.ndarray, item_offsets: np.ndarray) -> None:
    for end in range(1, len(items)):
        item, place = items[end], end
        listed = item_offsets[item + 1] - item_offsets[item]
        while place and item_offsets[items[place - 1] + 1] - item_offsets[items[place - 1]] > listed:
            items[place] = items[place - 1]
            place -= 1
        items[place] = item


@kernel
def _count_shared(index: SessionIndex, session: int, items: np.ndarray) -> int:
    first, end, shared = index.offsets[session], index.offsets[session + 1], 0
    if end - first <= _LONGEST_SCAN:
        for entry in range(first, end):
            for item in items:
                shared += index.items[entry] == item
        return shared
    for item in items:
        low, high = index.item_offsets[item], index.item_offsets[item + 1]
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if index.holders[middle] <= session else (low, middle)
        shared += low < high and index.holders[low] == session
    return shared


@kernel
def _search(
    index: SessionIndex,
    asked: _Asked,
    jaccard: bool,
    budget: int,
    best: Ranking,
    allowed: Allowed,
    start: int,
    stop: int,
) -> None:
    """Reads the lists of each query's items, rarest first, until no session that is still unseen can enter `best`.

    A session first met in one list shares at most that item and the later ones. Its sketch narrows this bound, so that
    only a few sessions have their items counted.
    """
    holders, sketches, item_offsets = index.holders, index.sketches, index.item_offsets
    offered, score = np.empty(1, np.int32), np.empty(1, np.float32)
    for row in range(start, stop):
        items = latest_distinct(asked.items[asked.offsets[row] : asked.offsets[row + 1]])[0][:_LONGEST_QUERY]
        _rarest_first(items, item_offsets)
        size, user, bar, left = float(len(items)), asked.barred_users[row], best.scores[row, -1], budget
        for number, item in enumerate(items):
            if left <= 0 or np.float32(similarity(size - number, size, size - number, jaccard)) < bar:
                break
            later = 0
            for place in range(number + 1, len(items)):
                later |= _sketch_bit(items[place])
            unsketched = len(items) - number - _count_bits(later)  # this item, and later ones that share a bit
            reserve = left // 2
            first, end = _nearest(
                holders, item_offsets[item], item_offsets[item + 1], index.ended, asked.times[row], left - reserve
            )
            for entry in range(end - 1, first - 1, -1):
                if left <= reserve:
                    break
                left -= 1
                session = holders[entry]
                theirs = sketches[session] >> _SKETCH_BITS
                most = min(unsketched + _count_bits(sketches[session] & later), theirs)
                if theirs == _LARGEST_SKETCHED_SIZE:
                    most = len(items) - number
                    theirs = index.offsets[session + 1] - index.offsets[session]
                bound = np.float32(similarity(float(most), size, float(theirs), jaccard))
                if bound < bar or (bound == bar and tie_order(index.rows[session]) > tie_order(best.items[row, -1])):
                    continue
                if session == asked.barred_sessions[row] or (user != UNKNOWN and index.users[session] == user):
                    continue
                left -= 4 * len(items)  # about what the count costs, in entries read
                offered[0] = index.rows[session]
                score[0] = similarity(float(_count_shared(index, session, items)), size, float(theirs), jaccard)
                listed = False
                for place in range(best.items.shape[1]):
                    listed |= best.items[row, place] == offered[0]
                if score[0] >= bar and not listed:
                    select_sparse(best, allowed, row, offered, score)
                    bar = best.scores[row, -1]
