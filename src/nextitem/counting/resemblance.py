"""Comparing candidates with a session by their attributes, and finding those that are worth comparing."""

from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel
from nextitem.core.distinct import distinct, latest_distinct, places_in
from nextitem.core.ranking import Allowed, Ranking, select_sparse
from nextitem.counting.sparse import tally

OF_A_FIELD = 3  # features: the cosine with the latest item, a faded mean, and the largest
LATEST, FADED, LARGEST = range(OF_A_FIELD)
OTHERS = 5
IN_SESSION, PRICE_GAP, PRICE_RISE, FADED_PRICE_GAP, AFFINITY = range(OTHERS)
_COMPARED, _SEARCHING = 12, 4  # of the session's latest distinct items
_SEARCHED_TERMS, _POSTINGS = 24, 200
_MAX_PRICE_GAP = 2.0


class Attributes(NamedTuple):
    """Item v has the terms from `offsets[v]` on. Terms are numbered from the commonest down."""

    offsets: np.ndarray  # [items + 1] int64
    terms: np.ndarray  # [entries] int32
    weights: np.ndarray  # [entries] float32
    fields: np.ndarray  # [terms] int32
    log_prices: np.ndarray  # [items] float32, or NaN
    lifts: np.ndarray  # [common, common] float32: ln of how much more often than by chance one term follows another


class Postings(NamedTuple):
    """The items that have each term, the most popular first. The last list holds every item."""

    offsets: np.ndarray  # [terms + 2] int64
    items: np.ndarray  # int32
    weights: np.ndarray  # float32


@kernel
def _entries(known: Attributes, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms of all `items`, their weights, and the place in `items` of each one's owner."""
    count = 0
    for item in items:
        count += known.offsets[item + 1] - known.offsets[item]
    terms, weights, owners = np.empty(count, np.int32), np.empty(count, np.float32), np.empty(count, np.int32)
    count = 0
    for place, item in enumerate(items):
        for entry in range(known.offsets[item], known.offsets[item + 1]):
            terms[count], weights[count], owners[count] = known.terms[entry], known.weights[entry], place
            count += 1
    return terms, weights, owners


@kernel
def compare(
    known: Attributes,
    fields: int,
    offsets: np.ndarray,
    candidates: np.ndarray,
    event_offsets: np.ndarray,
    events: np.ndarray,
) -> np.ndarray:
    """[pairs, OTHERS + OF_A_FIELD × fields]. An item is never compared with itself, and no row may be empty."""
    out = np.zeros((len(candidates), OTHERS + OF_A_FIELD * fields), np.float32)
    common = len(known.lifts)
    for row in range(len(offsets) - 1):
        session = latest_distinct(events[event_offsets[row] : event_offsets[row + 1]])[0]
        seen, own = session[:_COMPARED], candidates[offsets[row] : offsets[row + 1]]
        fades = np.empty(len(seen), np.float32)
        for age in range(len(seen)):
            fades[age] = 1 / np.sqrt(1 + age)
        fades /= fades.sum()

        terms, weights, ages = _entries(known, seen)
        found, places = distinct(terms)
        table, pull = np.zeros((len(found), len(seen)), np.float32), np.zeros(common, np.float32)
        for entry in range(len(terms)):
            table[places[entry], ages[entry]] = weights[entry]
            if terms[entry] < common:
                for term in range(common):
                    pull[term] += fades[ages[entry]] * weights[entry] * known.lifts[terms[entry], term]

        terms, weights, owners = _entries(known, own)
        places, cosines = places_in(found, terms), np.zeros((len(own), fields, len(seen)), np.float32)
        for entry in range(len(terms)):
            if terms[entry] < common:
                out[offsets[row] + owners[entry], AFFINITY] += weights[entry] * pull[terms[entry]]
            if places[entry] < len(found):
                for age in range(len(seen)):
                    cosines[owners[entry], known.fields[terms[entry]], age] += (
                        weights[entry] * table[places[entry], age]
                    )

        visited = places_in(session, own)
        for place, item in enumerate(own):
            pair = offsets[row] + place
            out[pair, IN_SESSION] = visited[place] < len(session)
            for age in range(len(seen)):
                if age == visited[place]:
                    continue
                for field in range(fields):
                    cosine, column = cosines[place, field, age], OTHERS + OF_A_FIELD * field
                    out[pair, column + LATEST] += cosine * (age == 0)
                    out[pair, column + FADED] += cosine * fades[age]
                    out[pair, column + LARGEST] = max(out[pair, column + LARGEST], cosine)
                rise = known.log_prices[item] - known.log_prices[seen[age]]
                gap = _MAX_PRICE_GAP / 2 if np.isnan(rise) else min(abs(rise), _MAX_PRICE_GAP)
                out[pair, FADED_PRICE_GAP] += gap * fades[age]
                if age == 0:
                    out[pair, PRICE_GAP], out[pair, PRICE_RISE] = gap, 0 if np.isnan(rise) else np.sign(rise) * gap
    return out


@kernel
def search(
    best: Ranking,
    allowed: Allowed,
    known: Attributes,
    postings: Postings,
    field_weights: np.ndarray,
    log_popularity: np.ndarray,
    event_offsets: np.ndarray,
    events: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fills the rows `start:stop` of `best` by a rough score, from the head of a few posting lists."""
    items, votes = np.empty((_SEARCHED_TERMS + 1) * _POSTINGS, np.int32), np.empty((_SEARCHED_TERMS + 1) * _POSTINGS)
    for row in range(start, stop):
        seen = latest_distinct(events[event_offsets[row] : event_offsets[row + 1]])[0][:_SEARCHING]
        if not len(seen):
            continue
        terms, weights, ages = _entries(known, seen)
        strengths = np.empty(len(terms))
        for entry in range(len(terms)):
            strengths[entry] = weights[entry] * field_weights[known.fields[terms[entry]]] / (1 + ages[entry])
        terms, strengths = tally(terms, strengths, True)
        count = 0
        for turn in range(min(len(terms), _SEARCHED_TERMS) + 1):
            term, strength = len(known.fields), 0.0
            if turn:
                place = strengths.argmax()
                term, strength, strengths[place] = terms[place], strengths[place], -np.inf
            full = count + _POSTINGS
            for entry in range(postings.offsets[term], postings.offsets[term + 1]):
                if not len(allowed.mask) or allowed.mask[postings.items[entry]]:
                    items[count], votes[count] = postings.items[entry], strength * postings.weights[entry]
                    count += 1
                    if count == full:
                        break
        found, totals = tally(items[:count], votes[:count], True)
        scores = np.empty(len(found), np.float32)
        for slot in range(len(found)):
            scores[slot] = totals[slot] + log_popularity[found[slot]]
        select_sparse(best, allowed, row, found, scores)
