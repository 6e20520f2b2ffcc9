"""Each user's earlier sessions, as of a given time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from nextitem.core.index import end_times
from nextitem.core.ordering import stable_order
from nextitem.core.ragged import offsets_of, spans
from nextitem.core.sessions import Prefixes, Queries, Sessions
from nextitem.core.vocabulary import UNKNOWN


@dataclass(frozen=True, eq=False)
class Past:
    """Row r may see the sessions `starts[r]:stops[r]` of `sessions`, oldest first. Nothing is copied."""

    sessions: Sessions
    numbers: np.ndarray  # [sessions] int64: each one's place in the log, which stands in for time where there is none
    starts: np.ndarray  # [rows] int64
    stops: np.ndarray  # [rows] int64

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray | slice) -> Past:
        return Past(self.sessions, self.numbers, self.starts[chosen], self.stops[chosen])

    def latest_events(self, count: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Offsets, and flat positions in `sessions`, of each row's latest `count` events, oldest first."""
        first, end = self.sessions.offsets[self.starts], self.sessions.offsets[self.stops]
        return spans(np.maximum(first, end - count), end)

    def latest_items(self, count: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Offsets and items of each row's latest `count` events, oldest first and repeats included."""
        offsets, positions = self.latest_events(count)
        return offsets, self.sessions.items[positions]

    def latest_sessions(self, count: int) -> tuple[np.ndarray, Prefixes]:
        """Offsets into a list of each row's latest `count` sessions, oldest first and whole.

        `Prefixes.queries(max_length)` copies out their events.
        """
        offsets, rows = spans(np.maximum(self.starts, self.stops - count), self.stops)
        return offsets, Prefixes(self.sessions, rows, self.sessions.offsets[rows + 1])


@dataclass(frozen=True, eq=False)
class UserHistory:
    """The training sessions of known users. An unknown or absent user has an empty past."""

    sessions: Sessions  # by user, then by end
    rows: np.ndarray  # [sessions] int64: each one's number among the training sessions
    ends: np.ndarray  # [sessions] int64: everybody's `end_times`, sorted
    keys: np.ndarray  # [sessions] int64, rising: the user and the end's place in `ends`, so one search finds both

    @classmethod
    def of(cls, training: Sessions) -> Self:
        return cls._of(training, np.arange(len(training)), end_times(training))

    @classmethod
    def _of(cls, sessions: Sessions, rows: np.ndarray, ended: np.ndarray) -> Self:
        known = np.flatnonzero((sessions.users != UNKNOWN) & (sessions.lengths > 0))
        ends = np.sort(ended[known])
        keys = _keys(sessions.users[known], ends.searchsorted(ended[known]))
        order = stable_order(keys)
        return cls(sessions.take(known[order]), rows[known[order]], ends, keys[order])

    def before(self, queries: Queries, training: bool = False) -> Past:
        """The sessions of each query's user that ended before it started, or all of them where times are lacking.

        `training` says that the queries come from the sessions that the history was made from.
        """
        history = self if queries.later_log is None else self._followed_by(queries.later_log)
        if history.sessions.times is not None:
            return history._ended_before(queries.users, queries.started_at)
        if not training and history is self:
            return self._ended_before(queries.users, None)
        assert queries.numbers is not None
        return history._ended_before(queries.users, queries.numbers + (0 if training else self._next_row))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {**self.sessions.to_arrays(), "rows": self.rows, "ends": self.ends, "keys": self.keys}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(Sessions.from_arrays(arrays), arrays["rows"], arrays["ends"], arrays["keys"])

    def _ended_before(self, users: np.ndarray, times: np.ndarray | None) -> Past:
        limits = len(self.ends) if times is None else self.ends.searchsorted(times)
        starts, stops = (self.keys.searchsorted(_keys(users, places)) for places in (0, limits))
        return Past(self.sessions, self.rows, starts, stops)

    @cached_property
    def _next_row(self) -> int:
        return int(self.rows.max(initial=-1)) + 1

    @cached_property
    def _continuations(self) -> WeakKeyDictionary[Sessions, UserHistory]:
        return WeakKeyDictionary()

    def _followed_by(self, later: Sessions) -> UserHistory:
        """This history and the known items of a later log, joined once for all the batches of that log."""
        if later not in self._continuations:
            self._continuations[later] = self._joined(later)
        return self._continuations[later]

    def _joined(self, later: Sessions) -> UserHistory:
        rows = np.append(self.rows, self._next_row + np.arange(len(later)))
        parts = [self.sessions.to_arrays(), later.to_arrays()]
        shared = (parts[0].keys() & parts[1].keys()) - {"offsets"}
        joined = Sessions(
            offsets_of(np.append(self.sessions.lengths, later.lengths)),
            **{name: np.concatenate([part[name] for part in parts]) for name in shared},
        )
        ended = rows if joined.times is None else end_times(joined)
        if joined.times is None and later.times is not None:  # a session that began earlier may still be going on
            ended = np.append(self.rows, self._next_row - 1 + _begun_by(later, end_times(later)))
        return self._of(joined.keep_events(joined.items != UNKNOWN), rows, ended)


def _begun_by(log: Sessions, times: np.ndarray) -> np.ndarray:
    """How many of the log's sessions had begun by each of `times`."""
    assert log.times is not None
    return log.times[log.offsets[:-1]].searchsorted(times, side="right")


def _keys(users: np.ndarray, places: np.ndarray | int) -> np.ndarray:
    return (users.astype(np.int64) << 32) + places
