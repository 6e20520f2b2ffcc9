"""Features of a candidate within one session or one user's past. Row r has the candidates from `offsets[r]` on."""

import numpy as np

from nextitem.core.compiled import kernel, loose_kernel
from nextitem.core.distinct import distinct, places_in
from nextitem.core.visits import FEATURES, OF_THE_ROW, Visits

TYPE_SLOTS = 4
_COMPARED = 12


@kernel
def visit_features(offsets: np.ndarray, candidates: np.ndarray, visits: Visits) -> np.ndarray:
    """Whether the item is in the session, its recency and count there, and the session's length and variety."""
    out = np.zeros((len(candidates), 1 + FEATURES), np.float32)
    for row in range(len(offsets) - 1):
        first, end = visits.offsets[row], visits.offsets[row + 1]
        places = places_in(visits.items[first:end], candidates[offsets[row] : offsets[row + 1]])
        for pair in range(offsets[row], offsets[row + 1]):
            visit = first + places[pair - offsets[row]]
            out[pair, 0] = visit < end
            for column in range(0 if visit < end else OF_THE_ROW, FEATURES):
                out[pair, 1 + column] = visits.features[visit if visit < end else first, column]
    return out


@loose_kernel
def _dot(vectors: np.ndarray, left: int, right: int) -> float:
    total = np.float32(0)
    for column in range(vectors.shape[1]):
        total += vectors[left, column] * vectors[right, column]
    return total  # type: ignore[return-value]


@kernel
def likeness_features(offsets: np.ndarray, candidates: np.ndarray, visits: Visits, vectors: np.ndarray) -> np.ndarray:
    """Cosines with the latest and the one before; the largest, the mean and a faded mean; the session's coherence."""
    out = np.zeros((len(candidates), 7), np.float32)
    for row in range(len(offsets) - 1):
        seen = visits.items[visits.offsets[row] : visits.offsets[row + 1]][:_COMPARED]
        step, coherence = _dot(vectors, seen[0], seen[min(1, len(seen) - 1)]), 0.0
        for age in range(1, len(seen)):
            coherence += _dot(vectors, seen[age - 1], seen[age]) / (len(seen) - 1)
        for pair in range(offsets[row], offsets[row + 1]):
            others, weights = 0, 0.0
            for age in range(len(seen)):
                cosine = _dot(vectors, candidates[pair], seen[age])
                if age < 2:
                    out[pair, age] = cosine
                if seen[age] != candidates[pair]:
                    others, weights = others + 1, weights + 1 / (1 + age)
                    out[pair, 2] = max(out[pair, 2], cosine)
                    out[pair, 3] += (cosine - out[pair, 3]) / others
                    out[pair, 4] += (cosine - out[pair, 4]) / (1 + age) / weights
            out[pair, 5], out[pair, 6] = step, coherence
    return out


@kernel
def _log_seconds(microseconds: int) -> float:
    return np.log1p(max(microseconds, 0) / 1e6) / 4


@kernel
def time_features(
    offsets: np.ndarray, candidates: np.ndarray, event_offsets: np.ndarray, events: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """The time since the item was seen and the time spent on it; the latest pause, the session's duration, and a 1."""
    out = np.zeros((len(candidates), 5), np.float32)
    for row in range(len(offsets) - 1):
        first, last = event_offsets[row], event_offsets[row + 1] - 1
        seen, places = distinct(events[first : last + 1])
        since, dwell = np.zeros(len(seen) + 1, np.int64), np.zeros(len(seen) + 1, np.int64)
        for event in range(first, last + 1):
            since[places[event - first]] = times[last] - times[event]
            dwell[places[event - first]] += times[min(event + 1, last)] - times[event]
        pause, duration = times[last] - times[max(last - 1, first)], times[last] - times[first]
        places = places_in(seen, candidates[offsets[row] : offsets[row + 1]])
        for pair in range(offsets[row], offsets[row + 1]):
            place = min(places[pair - offsets[row]], len(seen))
            for column, span in enumerate((since[place], dwell[place], pause, duration)):
                out[pair, column] = _log_seconds(span)
            out[pair, 4] = 1
    return out


@kernel
def type_features(
    offsets: np.ndarray, candidates: np.ndarray, event_offsets: np.ndarray, events: np.ndarray, slots: np.ndarray
) -> np.ndarray:
    """By event type: the item's events, the session's, and its latest one. `slots` [events] is −1 for other types."""
    out = np.zeros((len(candidates), 3 * TYPE_SLOTS), np.float32)
    for row in range(len(offsets) - 1):
        first, end = event_offsets[row], event_offsets[row + 1]
        seen, places = distinct(events[first:end])
        counts, totals = np.zeros((len(seen) + 1, TYPE_SLOTS)), np.zeros(TYPE_SLOTS)
        for event in range(first, end):
            if slots[event] >= 0:
                counts[places[event - first], slots[event]] += 1
                totals[slots[event]] += 1
        places = places_in(seen, candidates[offsets[row] : offsets[row + 1]])
        for pair in range(offsets[row], offsets[row + 1]):
            for slot in range(TYPE_SLOTS):
                out[pair, slot] = np.log1p(counts[min(places[pair - offsets[row]], len(seen)), slot])
                out[pair, TYPE_SLOTS + slot] = np.log1p(totals[slot])
                out[pair, 2 * TYPE_SLOTS + slot] = slots[end - 1] == slot
    return out


@kernel
def past_features(
    offsets: np.ndarray,
    candidates: np.ndarray,
    latest: np.ndarray,
    past_offsets: np.ndarray,
    past: np.ndarray,
    vectors: np.ndarray,
) -> np.ndarray:
    """In the user's past: the item's count, faded count and recency, how often it came just after and just before the
    `latest` item, and its cosine with their taste; then the past's length and variety, and the latest item's count.
    """
    out = np.zeros((len(candidates), 9), np.float32)
    for row in range(len(offsets) - 1):
        first, end = past_offsets[row], past_offsets[row + 1]
        if first == end:
            continue
        used, places = distinct(past[first:end])
        totals, taste, familiar = np.zeros((len(used) + 1, 5)), np.zeros(vectors.shape[1]), 0
        for event in range(first, end):
            place, weight = places[event - first], 0.98 ** (end - 1 - event)
            totals[place, 0] += 1
            totals[place, 1] += weight
            totals[place, 2] = 20 / (end - event)
            totals[place, 3] += event > first and past[event - 1] == latest[row]
            totals[place, 4] += event + 1 < end and past[event + 1] == latest[row]
            familiar += past[event] == latest[row]
            for column in range(len(taste)):
                taste[column] += weight * vectors[past[event], column]
        length = 1e-9
        for value in taste:
            length += value * value
        places = places_in(used, candidates[offsets[row] : offsets[row + 1]])
        for pair in range(offsets[row], offsets[row + 1]):
            for column in range(5):
                out[pair, column] = np.log1p(totals[min(places[pair - offsets[row]], len(used)), column])
            product = 0.0
            for column in range(len(taste)):
                product += taste[column] * vectors[candidates[pair], column]
            out[pair, 5], out[pair, 6] = product / np.sqrt(length), np.log1p(end - first)
            out[pair, 7], out[pair, 8] = len(used) / (end - first), np.log1p(familiar)
    return out
