"""Similar training sessions vote for their items: the one kernel behind `sknn` and `vstan`."""

from math import exp
from typing import NamedTuple

import numpy as np
from pydantic import Field

from nextitem.core.compiled import kernel
from nextitem.core.distinct import latest_distinct
from nextitem.core.index import Matches, SessionIndex, find_matches, similarity
from nextitem.core.scorer import ModelConfig
from nextitem.core.sessions import Queries
from nextitem.core.space import Space, Span
from nextitem.core.threads import over_rows
from nextitem.counting.sparse import Sheet, tally, write_row


class NeighboursConfig(ModelConfig):
    neighbours: int = Field(100, ge=1, le=100_000)
    """How many of the most similar sessions vote (k)."""
    candidates: int = Field(1000, ge=1, le=1_000_000_000)
    """How many of the sessions that share an item with the query are compared with it: the nearest in time (m)."""
    reach: int = Field(50, ge=1, le=10_000)
    """A neighbour votes for this many distinct items on each side of its last shared one, so bots cost no more."""

    space = Space(neighbours=Span(30, 1000, log=True), candidates=[500, 1000, 2500, 5000])


class Voting(NamedTuple):
    """The constants of the vote. A weight is exp(−rate × distance), so the defaults give plain SKNN."""

    neighbours: int
    candidates: int
    reach: int
    jaccard: bool = False
    query_rate: float = 0.0
    recency_rate: float = 0.0
    neighbour_rate: float = 0.0
    match_rate: float = 0.0
    own_boost: float = 0.0


class Asked(NamedTuple):
    """The columns of `Queries` that the vote reads."""

    offsets: np.ndarray
    items: np.ndarray
    users: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, queries: Queries, index: SessionIndex) -> Asked:
        return cls(queries.offsets, queries.items, queries.users, index.times_of(queries))


def write_neighbours(sheet: Sheet, index: SessionIndex, item_weights: np.ndarray, voting: Voting, asked: Asked) -> None:
    """`item_weights` [items] float32 scales each item's score, unless it is empty."""
    over_rows(lambda start, stop: _write_rows(sheet, index, item_weights, voting, asked, start, stop), len(asked.users))


@kernel
def _write_rows(
    sheet: Sheet, index: SessionIndex, item_weights: np.ndarray, voting: Voting, asked: Asked, start: int, stop: int
) -> None:
    for row in range(start, stop):
        items, totals = vote(index, item_weights, voting, asked, row)
        write_row(sheet, row, items, totals)


@kernel
def weigh_query(asked: Asked, row: int, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A query's distinct items, latest first, with how many events follow each and the weight that this gives it."""
    items, steps = latest_distinct(asked.items[asked.offsets[row] : asked.offsets[row + 1]])
    weights = np.empty(len(items), np.float64)
    for place in range(len(items)):
        weights[place] = exp(-rate * steps[place])
    return items, steps, weights


@kernel
def vote(
    index: SessionIndex, item_weights: np.ndarray, voting: Voting, asked: Asked, row: int
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct items of one query's neighbours, and their scores."""
    items, steps, weights = weigh_query(asked, row, voting.query_rate)
    matches = find_matches(index, items, weights, asked.times[row], voting.candidates)
    similarities = _similarities(index, voting, matches, weights, asked.users[row], asked.times[row])
    chosen = _largest(similarities, voting.neighbours)

    offsets, positions, reach = index.offsets, index.positions, voting.reach
    fading = np.empty(2 * reach, np.float64)  # nearly all distances are short, and a look-up is cheaper than exp
    fading[0], step = 1.0, exp(-voting.neighbour_rate)
    for distance in range(1, len(fading)):
        fading[distance] = fading[distance - 1] * step
    room = 0
    for match in chosen:
        size = offsets[matches.sessions[match] + 1] - offsets[matches.sessions[match]]
        room += size if size <= 2 * reach else 2 * reach + 1
    voted, votes = np.empty(room, np.int32), np.empty(room, np.float64)
    count = 0
    for match in chosen:
        first, end = offsets[matches.sessions[match]], offsets[matches.sessions[match] + 1]
        shared = first + matches.last_place[match]
        strength = similarities[match] * exp(-voting.match_rate * steps[matches.first_shared[match]])
        for entry in range(max(first, shared - reach), min(end, shared + reach + 1)):
            distance = abs(positions[entry] - positions[shared])
            nearness = fading[distance] if distance < len(fading) else exp(-voting.neighbour_rate * distance)
            voted[count], votes[count] = index.items[entry], strength * nearness
            count += 1
    found, totals = tally(voted[:count], votes[:count], True)
    if len(item_weights):
        for place in range(len(found)):
            totals[place] *= item_weights[found[place]]
    return found, totals


@kernel
def _similarities(
    index: SessionIndex, voting: Voting, matches: Matches, weights: np.ndarray, user: int, time: int
) -> np.ndarray:
    sessions, ended, offsets = matches.sessions, index.ended, index.offsets
    ours = 0.0
    for weight in weights:
        ours += weight * weight
    # Ages count from the nearest candidate. That scales a query's scores alike, and keeps them from vanishing.
    nearest = np.inf
    for session in sessions:
        nearest = min(nearest, float(abs(time - ended[session])))
    similarities = np.empty(len(sessions), np.float64)
    for match in range(len(sessions)):
        session = sessions[match]
        value = similarity(
            matches.overlaps[match], ours, float(offsets[session + 1] - offsets[session]), voting.jaccard
        )
        if voting.recency_rate:
            value *= exp(-voting.recency_rate * (abs(time - ended[session]) - nearest))
        if voting.own_boost and user >= 0 and index.users[session] == user:
            value *= 1 + voting.own_boost
        similarities[match] = value
    return similarities


@kernel
def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` largest values, which are not negative. Of equal values the later ones are taken."""
    bar = -1.0
    if len(values) > count:
        # Quickselect without branches, which random data would mispredict: larger values go left, smaller ones right.
        pool = np.empty(2 * len(values), np.float64)
        for place in range(len(values)):
            pool[place] = values[place]
        low, high, wanted = 0, len(values), count
        while True:
            bar = pool[low + (high - low) * 5 // 8]
            left = first = 0 if low >= len(values) else len(values)
            right = last = first + high - low - 1
            for place in range(low, high):
                value = pool[place]
                pool[left] = pool[right] = value
                left += value > bar
                right -= value < bar
            larger, smaller = left - first, last - right
            if wanted <= larger:
                low, high = first, left
            elif wanted > high - low - smaller:
                wanted -= high - low - smaller
                low, high = right + 1, last + 1
            else:
                break
    ties = count
    for value in values:
        ties -= value > bar
    chosen = np.empty(len(values) + 1, np.int32)
    taken = 0
    for place in range(len(values) - 1, -1, -1):
        tied = values[place] == bar
        ties -= tied
        chosen[taken] = place
        taken += (values[place] > bar) | (tied & (ties >= 0))
    return chosen[:taken]
