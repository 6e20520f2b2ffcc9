"""What a model keeps of its logs, so that it can learn more, count no event twice, and forget a user."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nextitem.core import mapped
from nextitem.core.log import Log
from nextitem.core.scorer import State
from nextitem.core.sessions import Sessions

_MADE_UP = re.compile(r"@-?\d{4,}-\d\d-\d\dT[\d:.]*$")  # how the reader names a session that it cut out by pauses


def mark_of(id_: str) -> int:
    """A hash that stands for a session or a forgotten user. Model files store it, so it must never change."""
    return int.from_bytes(hashlib.blake2s(id_.encode(errors="replace"), digest_size=8).digest(), "little", signed=True)


def marks_of(ids: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(mark_of, ids), np.int64)


def owners_of(log: Log) -> np.ndarray:
    """[sessions] int64: an even hash of the log's own session id, or an odd one of the person, where it has none."""
    return mapped.computed(len(log.session_ids), lambda block: _owners(log.session_ids[block].tolist()))


def _owners(names: list[str]) -> np.ndarray:
    people = [_MADE_UP.sub("", name) if "@" in name else name for name in names]
    cut_out = np.array([len(person) < len(name) for person, name in zip(people, names, strict=True)], np.int64)
    return marks_of(people) << 1 | cut_out


@dataclass(frozen=True, eq=False)
class Memory:
    sessions: Sessions  # those that the model has learned and not yet let go, under its ids
    owners: np.ndarray  # [sessions] see `owners_of`
    forgotten: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # see `mark_of`
    periods: dict[str, int] = field(default_factory=dict)  # how long `update` keeps things, once that is settled

    @classmethod
    def of(cls, log: Log) -> Self:
        return cls(log.sessions, owners_of(log))

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, sessions=self.sessions.take(rows), owners=self.owners[rows])

    def state(self) -> State:
        return State(self.periods, self.sessions.to_arrays() | {"owners": self.owners, "forgotten": self.forgotten})

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls(Sessions.from_arrays(state.arrays), state.arrays["owners"], state.arrays["forgotten"], state.values)
