"""How often items met in training sessions, and the features that follow from it."""

from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel
from nextitem.core.distinct import distinct, places_in
from nextitem.core.ordering import stable_order
from nextitem.core.ragged import offsets_of, row_of
from nextitem.core.scorer import TrainingData
from nextitem.core.visits import Visits

NEXT, PREVIOUS, LATER, NEAR, LATELY = range(5)
KINDS = 5
_SUMS = 6
LINK_FEATURES = 3 * KINDS + _SUMS + 2
_WINDOW = 8
_MAX_PARTNERS = 1000
_MAX_EVENTS = 20_000  # of one item, the newest
_MAX_TRIPLES = 300
_HALF_LIFE = 0.4  # of NEAR, as a share of the log's events. LATELY fades eight times as fast.
_STEPS = 20.0  # a byte holds _STEPS · ln(1 + 4 · count)
_COUNTS = np.expm1(np.arange(256) / _STEPS) / 4
_VOTERS = 20
_BUCKETS = 4096


class Links(NamedTuple):
    """Row a lists the items that came within a few events of a. The triples say what followed each pair of items."""

    offsets: np.ndarray  # [items + 1]
    partners: np.ndarray  # [entries] int32, rising in each row
    strengths: np.ndarray  # [entries, KINDS] uint8
    item_counts: np.ndarray  # [items] float32
    pairs: np.ndarray  # [triples] int64, rising: two consecutive items
    thirds: np.ndarray  # [triples] int32

    @classmethod
    def of(cls, data: TrainingData) -> Links:
        sessions = data.sessions
        items, rows = sessions.items, row_of(sessions.offsets)
        table = _count(items, rows, stable_order(items), offsets_of(data.item_counts))
        firsts = np.flatnonzero(rows[2:] == rows[:-2])
        pairs = (items[firsts].astype(np.int64) << 32) + items[firsts + 1]
        order = stable_order(pairs)
        return cls(*table, data.item_counts.astype(np.float32), pairs[order], items[firsts[order] + 2])


@kernel
def _count(
    items: np.ndarray, rows: np.ndarray, by_item: np.ndarray, first_event: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    room = 0
    for item in range(len(first_event) - 1):
        room += min(2 * _WINDOW * (first_event[item + 1] - first_event[item]), _MAX_PARTNERS)
    offsets = np.zeros(len(first_event), np.int64)
    partners, strengths = np.empty(room, np.int32), np.empty((room, KINDS), np.uint8)
    met, distances = np.empty(2 * _WINDOW * _MAX_EVENTS, np.int32), np.empty(2 * _WINDOW * _MAX_EVENTS, np.int32)
    freshness = np.empty(len(met), np.float32)
    for item in range(len(first_event) - 1):
        count = 0
        for event in by_item[max(first_event[item], first_event[item + 1] - _MAX_EVENTS) : first_event[item + 1]]:
            fresh = 0.5 ** ((1 - event / len(items)) / _HALF_LIFE)
            for other in range(max(event - _WINDOW, 0), min(event + _WINDOW + 1, len(items))):
                if other != event and rows[other] == rows[event]:
                    met[count], distances[count], freshness[count] = items[other], other - event, fresh
                    count += 1
        found, places = distinct(met[:count])
        totals, near = np.zeros((len(found), KINDS)), np.zeros(len(found))
        for meeting in range(count):
            place, distance = places[meeting], distances[meeting]
            totals[place, NEXT] += distance == 1
            totals[place, PREVIOUS] += distance == -1
            totals[place, LATER] += (distance > 0) / distance
            totals[place, NEAR] += freshness[meeting] / np.sqrt(abs(distance))
            totals[place, LATELY] += 3 * freshness[meeting] ** 8 / np.sqrt(abs(distance))
            near[place] = -totals[place, NEAR]
        kept = np.argsort(near)[:_MAX_PARTNERS]
        for place in range(len(near)):
            near[place] = found[kept[place]] if place < len(kept) else np.inf
        end = offsets[item]
        for place in np.argsort(near)[: len(kept)]:
            partners[end] = found[kept[place]]
            for kind in range(KINDS):
                strengths[end, kind] = min(round(_STEPS * np.log1p(4 * totals[kept[place], kind])), 255)
            end += 1
        offsets[item + 1] = end
    return offsets, partners[: offsets[-1]].copy(), strengths[: offsets[-1]].copy()


@kernel
def _entry(links: Links, item: int, partner: int) -> int:
    """Where `partner` stands in the row of `item`, or −1."""
    start, end = links.offsets[item], links.offsets[item + 1]
    low = start + np.searchsorted(links.partners[start:end], partner)
    return low if low < end and links.partners[low] == partner else -1


@kernel
def times_followed(links: Links, item: int, partner: int) -> float:
    """How often `partner` came after `item`, where a meeting d events later counts 1 / d."""
    entry = _entry(links, item, partner)
    return 0.0 if entry < 0 else _COUNTS[links.strengths[entry, LATER]]


@kernel
def link_features(
    links: Links,
    offsets: np.ndarray,
    candidates: np.ndarray,
    event_offsets: np.ndarray,
    events: np.ndarray,
    visits: Visits,
) -> np.ndarray:
    """[pairs, LINK_FEATURES]: the links from the latest two items, between those two, and from the whole session."""
    out = np.zeros((len(candidates), LINK_FEATURES), np.float32)
    partners, strengths, item_counts = links.partners, links.strengths, links.item_counts
    heads = np.empty(_BUCKETS, np.int32)
    for row in range(len(offsets) - 1):
        start, stop, last = offsets[row], offsets[row + 1], event_offsets[row + 1] - 1
        voters = visits.items[visits.offsets[row] : visits.offsets[row + 1]][:_VOTERS]
        # The candidates are hashed into chains, since reading a row of links through is quicker than searching it.
        own, chains, sums = candidates[start:stop], np.empty(stop - start, np.int32), np.zeros((stop - start, _SUMS))
        for bucket in range(_BUCKETS):
            heads[bucket] = -1
        for place in range(len(own)):
            chains[place], heads[own[place] & (_BUCKETS - 1)] = heads[own[place] & (_BUCKETS - 1)], place
        for age in range(len(voters)):
            voter, fading = voters[age], 1 / (1 + age)
            rarity = 1 / (3 + item_counts[voter])
            for entry in range(links.offsets[voter], links.offsets[voter + 1]):
                partner = partners[entry]
                place = heads[partner & (_BUCKETS - 1)]
                while place >= 0:
                    if own[place] == partner and age < 2:
                        for kind in range(KINDS):
                            out[start + place, age * KINDS + kind] = strengths[entry, kind] / _STEPS
                    if own[place] == partner and partner != voter:
                        near = _COUNTS[strengths[entry, NEAR]]
                        sums[place, 0] += 1
                        sums[place, 1] += near * fading
                        sums[place, 2] += 30 * near * rarity * fading
                        sums[place, 3] += 30 * near * np.sqrt(rarity / (3 + item_counts[partner]))
                        sums[place, 4] += _COUNTS[strengths[entry, LATELY]]
                        sums[place, 5] += 30 * near * rarity
                    place = chains[place]
        between = _entry(links, voters[1], voters[0]) if len(voters) > 1 else -1
        thirds, seconds = np.zeros(stop - start), 0
        if last > event_offsets[row]:
            key = (np.int64(events[last - 1]) << 32) + events[last]
            end = np.searchsorted(links.pairs, key + 1)
            seconds = min(end - np.searchsorted(links.pairs, key), _MAX_TRIPLES)
            found, places = distinct(links.thirds[end - seconds : end])
            followers = np.bincount(places)
            for column, place in enumerate(places_in(found, candidates[start:stop])):
                thirds[column] = followers[place] if place < len(found) else 0
        support = np.log1p(seconds)
        for place in range(len(own)):
            pair = start + place
            for kind in range(KINDS if between >= 0 else 0):
                out[pair, 2 * KINDS + kind] = strengths[between, kind] / _STEPS
            for kind in range(_SUMS if sums[place, 0] else 0):
                out[pair, 3 * KINDS + kind] = np.log(np.float32(1 + sums[place, kind]))
            out[pair, -2], out[pair, -1] = np.log(np.float32(1 + thirds[place])), support
    return out
