"""Logs from arrays of whole numbers, and a dataset's parts."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from nextitem.core.log import Ids, Log
from nextitem.core.ordering import by_first_appearance, changes, stable_order
from nextitem.core.sessions import Sessions
from nextitem.core.vocabulary import UNKNOWN, Vocabulary

_HELD_OUT = 0.2
SESSION_GAP = 6 * 3600  # seconds


class Parts(NamedTuple):
    train: Log
    test: Log
    validation: Log | None = None
    whole: Log | None = None  # every event, for splits of another kind, where the parts are ours or may be pooled

    def each(self, change: Callable[[Log], Log]) -> Parts:
        return self._replace(**{name: change(log) for name, log in self._asdict().items() if log is not None})


@dataclass(frozen=True, eq=False, repr=False)
class DatasetLog(Log):
    """A part of a named dataset, which training treats as the dataset's protocol demands."""

    validation: Log | None = None

    @classmethod
    def of(cls, log: Log, validation: Log | None) -> DatasetLog:
        return cls(**{field.name: getattr(log, field.name) for field in fields(Log)}, validation=validation)


def log_of(
    sessions: np.ndarray, items: np.ndarray, users: np.ndarray | None = None, seconds: np.ndarray | None = None
) -> Log:
    """A log of these events. Ties keep their order, and without times the sessions' numbers tell their age."""
    order = np.arange(len(items)) if seconds is None else stable_order(seconds)
    order = order[stable_order(sessions[order] if seconds is None else _numbered(sessions[order])[0])]
    starts = np.flatnonzero(changes(sessions[order]))
    firsts = order[starts]
    item_numbers, item_ids = _numbered(items[order])
    user_numbers, user_ids = np.full(len(starts), UNKNOWN, np.int32), Vocabulary()
    if users is not None:
        user_numbers, user_ids = _numbered(users[firsts])
    times = None if seconds is None else seconds[order].astype(np.int64) * 1_000_000
    return Log(
        Sessions(np.append(starts, len(order)), item_numbers, user_numbers, times),
        Ids(item_ids, user_ids),
        np.array(list(map(str, sessions[firsts].tolist())), object),
        layout={"ties": "keep"} | ({} if seconds is None else {"gap": f"{SESSION_GAP}s"}),
    )


def _numbered(values: np.ndarray) -> tuple[np.ndarray, Vocabulary]:
    distinct, codes = np.unique(values, return_inverse=True)
    numbers, old = by_first_appearance(codes)
    return numbers, Vocabulary(list(map(str, distinct[old].tolist())))


def sessions_by_gap(users: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """[events] session numbers. A user's pause of more than six hours starts a new one."""
    order = np.lexsort((seconds, users))
    starts = changes(users[order])
    starts[1:] |= np.diff(seconds[order]) > SESSION_GAP
    sessions = np.empty(len(order), np.int64)
    sessions[order] = starts.cumsum() - 1
    return sessions


def parts_by_time(whole: Log) -> Parts:
    """Training stops where the newest fifth of the sessions begins. Those go to validation and test in turn."""
    times = whole.sessions.times
    assert times is not None
    starts = times[whole.sessions.offsets[:-1]]
    cut = starts[int(len(starts) * (1 - _HELD_OUT))]
    newer = np.flatnonzero(starts >= cut)
    return Parts(whole.keep_events(times < cut), whole.take(newer[1::2]), whole.take(newer[::2]), whole)
