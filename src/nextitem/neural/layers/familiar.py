"""Each row's familiar items, and how the session and the user's past have treated them."""

from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel
from nextitem.core.distinct import distinct
from nextitem.core.index import read_only
from nextitem.core.ragged import offsets_of, row_of
from nextitem.core.sessions import MICROSECONDS_A_DAY, Queries, Sessions

FEATURES = 24
# Columns of the features: from the session, from the past, from both, from times, and of the row as a whole.
_IN_SESSION, _FRESHNESS, _SESSION_COUNT = range(3)
_IN_PAST, _SESSIONS_AGO, _COUNT, _LATELY, _SLOWLY_FADING, _POSITION = range(3, 9)
_FOLLOWED, _CAME_AFTER, _CAME_BEFORE, _VOTES, _BEST_MATCH = range(9, 14)
_DAYS_AGO, _HOUR_COSINE, _HOUR_SINE, _AT_THIS_HOUR = range(14, 18)
_LENGTH, _PAST_LENGTH, _LATEST_COUNT, _KNOWN_SHARE, _NOVELTY, _DAYS_AWAY = range(18, FEATURES)
_SUMS = (_SESSION_COUNT, _COUNT, _LATELY, _SLOWLY_FADING, _FOLLOWED, _CAME_AFTER, _CAME_BEFORE, _VOTES, _AT_THIS_HOUR)
_NO_TIMES = read_only(np.empty(0, np.int64))


class Familiar(NamedTuple):
    """One entry for each distinct item of each row's session and past, the latest first."""

    offsets: np.ndarray  # [rows + 1]
    rows: np.ndarray  # [entries]
    items: np.ndarray  # [entries] int32
    features: np.ndarray  # [entries, FEATURES], each roughly between −1 and 3


class _Events(NamedTuple):
    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray  # of the past's events and of the queries' asking; empty unless both have them


def familiar_items(queries: Queries, past: Sessions, starts: np.ndarray, stops: np.ndarray, length: int) -> Familiar:
    """Row r's past is the latest `length` events of the sessions `starts[r]:stops[r]`."""
    timed = past.times is not None and queries.asked_at is not None
    asked, earlier = (
        _Events(read_only(part.offsets), read_only(part.items), read_only(times) if timed else _NO_TIMES)  # type: ignore[arg-type]
        for part, times in ((queries, queries.asked_at), (past, past.times))
    )
    counts = np.minimum(past.offsets[stops] - past.offsets[starts], length)
    room = int(counts.sum()) + len(queries.items)
    items, features = np.empty(room, np.int32), np.empty((room, FEATURES), np.float32)
    offsets = offsets_of(_describe(asked, earlier, stops, counts, items, features))
    return Familiar(offsets, row_of(offsets), items[: offsets[-1]], features[: offsets[-1]])


@kernel
def _describe(
    asked: _Events, past: _Events, stops: np.ndarray, counts: np.ndarray, items: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Fills `items` and `features` from their start, and returns how many entries each row got."""
    lengths, filled = np.empty(len(stops), np.int64), 0
    for row in range(len(stops)):
        size, end = asked.offsets[row + 1] - asked.offsets[row], past.offsets[stops[row]]
        backwards = np.empty(size + counts[row], np.int32)
        for back in range(size):
            backwards[back] = asked.items[asked.offsets[row + 1] - 1 - back]
        for back in range(counts[row]):
            backwards[size + back] = past.items[end - 1 - back]
        found, places = distinct(backwards)
        table = features[filled : filled + len(found)]
        for place in range(len(found)):
            items[filled + place] = found[place]
            for column in range(FEATURES):
                table[place, column] = 0
        ours = 0  # the session's distinct items, which come first
        for back in range(size - 1, -1, -1):
            place = places[back]
            ours = max(ours, place + 1)
            table[place, _IN_SESSION], table[place, _FRESHNESS] = 1, 1 / (1 + back)
            table[place, _SESSION_COUNT] += 1
        _count_past(table, places[size:], ours, past.offsets, stops[row])
        away = _count_times(table, places[size:], past.times, end, asked.times[row]) if len(past.times) else 0.0
        _finish(table, size, ours, counts[row], away)
        lengths[row] = len(found)
        filled += len(found)
    return lengths


@kernel
def _count_past(table: np.ndarray, places: np.ndarray, ours: int, offsets: np.ndarray, stop: int) -> None:
    """`places` are the past's events from the latest back, as rows of `table`. Row 0 is the session's latest item."""
    first, ago, lately, slowly = 0, 0, 1.0, 1.0
    while first < len(places):
        end = min(offsets[stop] - offsets[stop - 1 - ago], len(places))
        shared, anchor = 0, -1
        for back in range(first, end):
            shared += places[back] < ours
            if places[back] == 0:
                anchor = back
        likeness, distance = min(shared / np.sqrt(ours * (end - first)), 1.0), np.log1p(ago) / 2
        for back in range(first, end):
            place = places[back]
            if not table[place, _IN_PAST]:
                table[place, _IN_PAST], table[place, _SESSIONS_AGO] = 1, distance
            table[place, _COUNT] += 1
            table[place, _LATELY] += lately
            table[place, _SLOWLY_FADING] += slowly
            table[place, _POSITION] += (end - 1 - back) / (end - first)
            table[place, _VOTES] += 4 * likeness * likeness
            table[place, _BEST_MATCH] = max(table[place, _BEST_MATCH], 2 * likeness)
            if back + 1 < end and places[back + 1] == 0:
                table[place, _FOLLOWED] += 1
            if back < anchor:
                table[place, _CAME_AFTER] += 2 / (1 + anchor - back)
            elif back > anchor >= 0:
                table[place, _CAME_BEFORE] += 1
        first, ago, lately, slowly = end, ago + 1, 0.7 * lately, 0.95 * slowly


@kernel
def _count_times(table: np.ndarray, places: np.ndarray, times: np.ndarray, end: int, now: int) -> float:
    """Returns how long the user has been away. Ages count from then, so they mean the same however old the model is."""
    if not len(places):
        return 0.0
    for back in range(len(places) - 1, -1, -1):
        place, time = places[back], times[end - 1 - back]
        angle = np.float32(2 * np.pi * ((time - now) % MICROSECONDS_A_DAY) / MICROSECONDS_A_DAY)
        cosine = np.cos(angle)
        table[place, _DAYS_AGO] = max(times[end - 1] - time, 0) / MICROSECONDS_A_DAY
        table[place, _HOUR_COSINE] += cosine
        table[place, _HOUR_SINE] += np.sin(angle)
        table[place, _AT_THIS_HOUR] += ((1 + cosine) / 2) ** 8
    return min(np.log1p(max(now - times[end - 1], 0) / MICROSECONDS_A_DAY) / 3, 2.0)


@kernel
def _finish(table: np.ndarray, size: int, ours: int, past_events: int, away: float) -> None:
    """Turns sums into logarithms or means, and adds what all of the row's entries share."""
    known = 0.0
    for place in range(ours):
        known += table[place, _IN_PAST]
    length, past_length, latest_count = np.log(size) / 2, np.log1p(past_events) / 3, np.log1p(table[0, _COUNT]) / 2
    for place in range(len(table)):
        for column in (_HOUR_COSINE, _HOUR_SINE, _POSITION):
            table[place, column] *= 2 / (1 + table[place, _COUNT])
        for column in _SUMS:
            if table[place, column]:
                table[place, column] = np.log(np.float32(1) + table[place, column])
        if table[place, _DAYS_AGO]:
            table[place, _DAYS_AGO] = np.log(np.float32(1) + table[place, _DAYS_AGO]) / 3
        table[place, _LENGTH], table[place, _PAST_LENGTH] = length, past_length
        table[place, _LATEST_COUNT], table[place, _KNOWN_SHARE] = latest_count, known / ours
        table[place, _NOVELTY], table[place, _DAYS_AWAY] = 2 * len(table) / (size + past_events), away
