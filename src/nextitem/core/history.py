"""Each user's earlier sessions, as of a given time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from nextitem.core.index import end_times
from nextitem.core.ragged import spans
from nextitem.core.sessions import Prefixes, Queries, Sessions
from nextitem.core.vocabulary import UNKNOWN


@dataclass(frozen=True, eq=False)
class Past:
    """Row r may see the sessions `starts[r]:stops[r]` of `sessions`, oldest first. Nothing is copied."""

    sessions: Sessions
    starts: np.ndarray  # [rows] int64
    stops: np.ndarray  # [rows] int64

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Past":
        return Past(self.sessions, self.starts[chosen], self.stops[chosen])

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
        ended, known = end_times(training), np.flatnonzero(training.users != UNKNOWN)
        ends = np.sort(ended[known])
        keys = _keys(training.users[known], ends.searchsorted(ended[known]))
        order = np.argsort(keys, kind="stable")
        return cls(training.take(known[order]), known[order], ends, keys[order])

    def before(self, queries: Queries) -> Past:
        """The sessions of each query's user that ended before it started, or all of them where times are lacking."""
        return self._ended_before(queries.users, None if self.sessions.times is None else queries.started_at)

    def before_training(self, training: Sessions, rows: np.ndarray) -> Past:
        """For the sessions `rows` of those that the history was made from, only the same user's earlier ones.

        A training case must use this: without times, `before` would show it its own session and later ones.
        """
        started = rows if training.times is None else training.times[training.offsets[rows]]
        return self._ended_before(training.users[rows], started)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {**self.sessions.to_arrays(), "rows": self.rows, "ends": self.ends, "keys": self.keys}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(Sessions.from_arrays(arrays), arrays["rows"], arrays["ends"], arrays["keys"])

    def _ended_before(self, users: np.ndarray, times: np.ndarray | None) -> Past:
        limits = len(self.ends) if times is None else self.ends.searchsorted(times)
        return Past(
            self.sessions, self.keys.searchsorted(_keys(users, 0)), self.keys.searchsorted(_keys(users, limits))
        )


def _keys(users: np.ndarray, places: np.ndarray | int) -> np.ndarray:
    return (users.astype(np.int64) << 32) + places
