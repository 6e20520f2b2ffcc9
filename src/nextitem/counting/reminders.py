"""Reminders: items from the user's own past, added to the neighbours' vote."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from nextitem.core.compiled import kernel
from nextitem.core.distinct import distinct, places_in
from nextitem.core.history import Past
from nextitem.core.index import SessionIndex
from nextitem.core.ragged import lengths_of, spans
from nextitem.core.sessions import Queries
from nextitem.core.settings import Settings
from nextitem.core.space import Space
from nextitem.core.threads import over_rows
from nextitem.counting.neighbours import Asked, Voting, vote, weigh_query
from nextitem.counting.sparse import Sheet, Votes, steps_back, tally, write_row


class RemindConfig(Settings):
    recency: float = Field(0.0, ge=0, le=1000)
    """The weight of how lately the user used an item, beside the neighbours' weight of 1 (a2 / a1)."""
    similarity: float = Field(0.0, ge=0, le=1000)
    """The weight of the items in the user's latest sessions that resemble this one (a3 / a1)."""
    sessions: int = Field(6, ge=1, le=1000)
    """How many of the user's latest sessions `similarity` looks at (p)."""
    history_length: int = Field(1000, ge=1, le=100_000)
    """How many of the user's latest events `recency` looks at, and `similarity` in each session."""

    space = Space(recency=[0, 0.3, 1, 3], similarity=[0, 0.3, 1, 3])

    @property
    def on(self) -> bool:
        return bool(self.recency or self.similarity)


class Reminders(NamedTuple):
    recency_weight: float
    similarity_weight: float
    used: Votes  # 1 / the time since each event
    offsets: np.ndarray  # [rows + 1] into the sessions below
    ages: np.ndarray  # [sessions] on the scale of the index
    item_offsets: np.ndarray  # [sessions + 1]
    items: np.ndarray

    @classmethod
    def of(cls, config: RemindConfig, past: Past, queries: Queries, times: np.ndarray) -> Reminders:
        sessions = past.sessions
        event_offsets, events = past.latest_events(config.history_length if config.recency else 0)
        if sessions.times is None or queries.started_at is None:
            gaps = steps_back(event_offsets)
        else:
            gaps = np.maximum(times.repeat(lengths_of(event_offsets)) - sessions.times[events], 1)
        offsets, latest = past.latest_sessions(config.sessions if config.similarity else 0)
        ended = past.numbers[latest.rows] if sessions.times is None else sessions.times[latest.ends - 1]
        item_offsets, positions = spans(np.maximum(latest.starts, latest.ends - config.history_length), latest.ends)
        used = Votes(event_offsets, sessions.items[events], 1 / gaps)
        ages = times.repeat(lengths_of(offsets)) - ended
        return cls(config.recency, config.similarity, used, offsets, ages, item_offsets, sessions.items[positions])


def write_reminded(
    sheet: Sheet, index: SessionIndex, item_weights: np.ndarray, voting: Voting, asked: Asked, reminders: Reminders
) -> None:
    over_rows(lambda *span: _write_rows(sheet, index, item_weights, voting, asked, reminders, *span), len(asked.users))


@kernel
def _write_rows(
    sheet: Sheet,
    index: SessionIndex,
    item_weights: np.ndarray,
    voting: Voting,
    asked: Asked,
    reminders: Reminders,
    start: int,
    stop: int,
) -> None:
    used = reminders.used
    for row in range(start, stop):
        items, totals = vote(index, item_weights, voting, asked, row)
        first, end = used.offsets[row], used.offsets[row + 1]
        recent, recency = tally(used.items[first:end], used.weights[first:end], False)
        similar, resemblance = _similar_items(reminders, voting, asked, row)
        if len(recent) or len(similar):
            _scale(totals, 1.0)
            _scale(recency, reminders.recency_weight)
            _scale(resemblance, reminders.similarity_weight)
            terms = np.concatenate((totals, recency, resemblance))
            items, totals = tally(np.concatenate((items, recent, similar)), terms, True)
        write_row(sheet, row, items, totals)


@kernel
def _similar_items(reminders: Reminders, voting: Voting, asked: Asked, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Σ sim(s, n) over the user's latest sessions n that hold each item, up to a common factor."""
    ours, _, weights = weigh_query(asked, row, voting.query_rate)
    first, end, item_offsets = reminders.offsets[row], reminders.offsets[row + 1], reminders.item_offsets
    room = item_offsets[end] - item_offsets[first]
    voted, votes = np.empty(room, np.int32), np.empty(room, np.float64)
    count = youngest = 0
    for session in range(end - 1, first - 1, -1):
        theirs = distinct(reminders.items[item_offsets[session] : item_offsets[session + 1]])[0]
        overlap = 0.0
        for place in places_in(ours, theirs):
            overlap += weights[place] if place < len(ours) else 0.0
        if overlap:
            youngest = youngest if count else reminders.ages[session]
            fading = np.exp(-voting.recency_rate * (reminders.ages[session] - youngest))
            for item in theirs:
                voted[count], votes[count] = item, overlap / np.sqrt(len(theirs)) * fading
                count += 1
    return tally(voted[:count], votes[:count], True)


@kernel
def _scale(values: np.ndarray, top: float) -> None:
    largest = 0.0
    for value in values:
        largest = max(largest, value)
    if largest:
        for place in range(len(values)):
            values[place] = values[place] / largest * top
