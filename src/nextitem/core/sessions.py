"""Sessions as flat arrays, and prefixes as positions in them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from nextitem.core import mapped
from nextitem.core.ordering import changes, stable_order
from nextitem.core.ragged import lengths_of, offsets_of, row_blocks, row_of, spans
from nextitem.core.vocabulary import UNKNOWN

MICROSECONDS_A_DAY = 86_400_000_000


@dataclass(frozen=True, eq=False)
class Sessions:
    """Session s is `items[offsets[s]:offsets[s + 1]]`, oldest event first. A log lists its sessions by start time.

    Indices refer to a model's or a log's vocabularies, and are UNKNOWN where those lack the id.
    """

    offsets: np.ndarray  # [sessions + 1] int64
    items: np.ndarray  # [events] int32
    users: np.ndarray  # [sessions] int32
    times: np.ndarray | None = None  # [events] int64 microseconds since 1970, UTC
    event_types: np.ndarray | None = None  # [events] int32

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return lengths_of(self.offsets)

    def take(self, rows: np.ndarray) -> Sessions:
        """The sessions numbered `rows`, in that order."""
        offsets, positions = spans(self.offsets[rows], self.offsets[rows + 1])
        return Sessions(offsets, users=self.users[rows], **self._events_at(positions))

    def run(self, rows: slice) -> Sessions:
        """Consecutive sessions, as a view."""
        offsets = self.offsets[rows.start : rows.stop + 1]
        events = {name: column[offsets[0] : offsets[-1]] for name, column in self._events().items()}
        return Sessions(offsets - offsets[0], users=self.users[rows], **events)

    def runs(self) -> Iterator[Sessions]:
        """All sessions, in runs that are short enough to make temporary arrays from."""
        return map(self.run, row_blocks(self.offsets))

    def keep_events(self, kept: np.ndarray) -> Sessions:
        """The same sessions with only the events where `kept` is true. Some may be left empty."""
        dropped = mapped.joined(block.start + np.flatnonzero(~kept[block]) for block in mapped.blocks(len(kept)))
        return Sessions(self.offsets - dropped.searchsorted(self.offsets), users=self.users, **self._events_at(kept))

    def reloads(self) -> np.ndarray:
        """[events] whether each event is on the same item as the one before it in its session."""
        same = np.zeros(len(self.items), bool)
        same[1:] = self.items[1:] == self.items[:-1]
        same[self.offsets[:-1][self.lengths > 0]] = False
        return same

    def repeats(self) -> np.ndarray:
        """[events] whether each event's item occurred earlier in its session."""
        return np.concatenate([run._repeats() for run in self.runs()])

    def _repeats(self) -> np.ndarray:
        keys = row_of(self.offsets) * (int(self.items.max(initial=0)) + 2) + self.items
        order, repeated = stable_order(keys), np.empty(len(keys), bool)
        repeated[order] = ~changes(keys[order])
        return repeated

    def target_positions(self, keep_reloads: bool) -> np.ndarray:
        """The positions of the events that are to be predicted: all but each session's first, less the reloads."""
        is_target = np.ones(len(self.items), bool) if keep_reloads else ~self.reloads()
        is_target[self.offsets[:-1][self.lengths > 0]] = False
        return np.flatnonzero(is_target)

    def before(self, positions: np.ndarray) -> Prefixes:
        """For each event position, the events of its session that come before it."""
        return Prefixes(self, np.searchsorted(self.offsets, positions, side="right") - 1, positions)

    def whole(self) -> Prefixes:
        """Each session up to and including its last event."""
        return Prefixes(self, np.arange(len(self)), self.offsets[1:])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: array for field in fields(self) if (array := getattr(self, field.name)) is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls) if field.name in arrays})

    @staticmethod
    def joined(parts: Sequence[Sessions]) -> Sessions:
        """The sessions of all parts, which must agree on whether they have times and event types."""
        if len(parts) == 1:
            return parts[0]
        names = [name for name in ("items", "users", "times", "event_types") if getattr(parts[0], name) is not None]
        offsets = offsets_of(np.concatenate([lengths_of(part.offsets) for part in parts]))
        return Sessions(offsets, **{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    def _events(self) -> dict[str, Any]:
        columns = {"items": self.items, "times": self.times, "event_types": self.event_types}
        return {name: column for name, column in columns.items() if column is not None}

    def _events_at(self, positions: np.ndarray) -> dict[str, Any]:
        return {name: mapped.take(column, positions) for name, column in self._events().items()}


@dataclass(frozen=True, eq=False)
class Queries(Sessions):
    """What is known at prediction time, one row a request: a copy that holds no target and no unknown item.

    A row is empty when the model knows none of its items. The time of asking is that of the prefix's latest event,
    because the time of the next one would give part of the answer away.
    """

    started_at: np.ndarray | None = None  # [rows] when the session began, which bounds the user's history
    asked_at: np.ndarray | None = None  # [rows]
    numbers: np.ndarray | None = None  # [rows] the session's place in its log, which bounds it where times are lacking
    later_log: Sessions | None = None  # that log, if users' histories may draw on it. Only `UserHistory` reads it.

    def take(self, rows: np.ndarray) -> Queries:
        return Queries(
            **super().take(rows).to_arrays(),
            started_at=None if self.started_at is None else self.started_at[rows],
            asked_at=None if self.asked_at is None else self.asked_at[rows],
            numbers=None if self.numbers is None else self.numbers[rows],
            later_log=self.later_log,
        )


@dataclass(frozen=True, eq=False)
class Prefixes:
    """Prefix p is the events of session `rows[p]` before the flat position `ends[p]`. Nothing is copied."""

    sessions: Sessions
    rows: np.ndarray
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> Prefixes:
        return Prefixes(self.sessions, self.rows[chosen], self.ends[chosen])

    @property
    def starts(self) -> np.ndarray:
        return self.sessions.offsets[self.rows]

    def latest(self, count: int | np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Offsets and flat positions of the known items among each prefix's latest `count` events, or among all."""
        starts = self.starts if count is None else np.maximum(self.starts, self.ends - count)
        offsets, positions = spans(starts, self.ends)
        known = self.sessions.items[positions] != UNKNOWN
        return (offsets, positions) if known.all() else (offsets_of(known)[offsets], positions[known])

    def queries(self, max_length: int | np.ndarray) -> Queries:
        """The one way in which training, evaluation and serving show a prefix to a model."""
        offsets, positions = self.latest(max_length)
        times = self.sessions.times
        return Queries(
            offsets,
            users=self.sessions.users[self.rows],
            started_at=None if times is None else times[self.starts],
            asked_at=None if times is None else times[self.ends - 1],
            numbers=self.rows,
            **self.sessions._events_at(positions),
        )


@dataclass(frozen=True, eq=False)
class Cases:
    """Prefixes, each with the item that came next."""

    prefixes: Prefixes

    @classmethod
    def of(cls, sessions: Sessions, keep_reloads: bool) -> Self:
        return cls(sessions.before(sessions.target_positions(keep_reloads)))

    def __len__(self) -> int:
        return len(self.prefixes)

    def __getitem__(self, chosen: np.ndarray | slice) -> Cases:
        return Cases(self.prefixes[chosen])

    @property
    def targets(self) -> np.ndarray:
        return self.prefixes.sessions.items[self.prefixes.ends]

    def sample(self, count: int) -> Cases:
        """At most `count` of the cases, the same ones every time."""
        if len(self) <= count:
            return self
        return self[np.sort(np.random.default_rng(0).choice(len(self), count, replace=False))]
