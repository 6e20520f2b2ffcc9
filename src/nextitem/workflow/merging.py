"""Adding a log to what a model remembers, so that each event counts once however the two overlap."""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nextitem.core.index import end_times
from nextitem.core.log import Ids, Log
from nextitem.core.memory import Memory, owners_of
from nextitem.core.ragged import row_of, spans
from nextitem.core.sessions import Sessions
from nextitem.core.vocabulary import UNKNOWN
from nextitem.data.cleaning import cap_sessions
from nextitem.data.options import ReadOptions

_LINE_NUMBERS = "session (row number)"
_SAME_LINES = 3


class Merged(NamedTuple):
    memory: Memory  # the sessions that are as they were, then those that went on, then the new ones
    ids: Ids
    known: int  # how many are as they were
    first_new: int
    repeated: int  # events that the model already had
    messages: list[str]


def merge(memory: Memory, ids: Ids, log: Log) -> Merged:
    repeated = len(log.sessions.items)
    if log.layout.get("session_col") == _LINE_NUMBERS:
        log = log.take(np.flatnonzero(~_in_copied_runs(log, Log(memory.sessions, ids, memory.owners))))
    types = log.ids.event_types.ids
    unheard = [name for name, index in zip(types, ids.event_types.encode_any_case(types), strict=True) if index < 0]
    ids = ids.extended(log.ids)._replace(event_types=ids.event_types.extended(unheard))
    old, new, owners = memory.sessions, log.sessions_in(ids), owners_of(log)
    by_time = old.times is not None and new.times is not None
    old, new = _alike(old, new)

    gap = ReadOptions.parse({"gap": log.layout.get("gap", "30m")}).gap_microseconds if by_time else None
    grown: dict[int, Sessions] = {}
    absorbed = np.zeros(len(new), bool)
    for row, pairs in groupby(_namesakes(old, memory.owners, new, owners, gap), key=lambda pair: pair[0]):
        session, host = new.take(np.array([row])), None
        fresh = np.ones(len(session.items), bool)
        for _, other in pairs:
            theirs = grown.get(other) or old.take(np.array([other]))
            shared = _same_events(theirs, session) if by_time else _same_stretch(theirs.items, session.items)
            fresh &= ~shared
            if by_time or shared.any():  # without times, a shared name alone may be two logs' numbering
                host = other, theirs
        absorbed[row] = host is not None
        if host is not None and fresh.any():
            grown[host[0]] = _continued(host[1], session.keep_events(fresh))

    untouched = memory.take(np.delete(np.arange(len(old)), list(grown)))
    untouched = replace(untouched, sessions=_alike(untouched.sessions, new)[0])
    changed = Sessions.joined([*grown.values(), new.take(np.flatnonzero(~absorbed))])
    repeated -= len(untouched.sessions.items) + len(changed.items) - len(old.items)
    owners = np.concatenate([memory.owners[list(grown)], owners[~absorbed]])

    capped, messages = cap_sessions(Log(changed, ids, np.arange(len(changed)), layout=log.layout))
    order = np.argsort(capped.session_ids)
    sessions = Sessions.joined([untouched.sessions, capped.sessions_in(ids).take(order)])
    memory = replace(memory, sessions=sessions, owners=np.append(untouched.owners, owners[capped.session_ids[order]]))
    return Merged(memory, ids, len(untouched.sessions), len(untouched.sessions) + len(grown), repeated, messages)


def _alike(old: Sessions, new: Sessions) -> tuple[Sessions, Sessions]:
    """With the same columns. A model that has no times goes on without, and events that have none come last."""
    if old.times is None:
        new = replace(new, times=None)
    elif new.times is None:
        new = replace(new, times=old.times.max() + 1 + np.arange(len(new.items)))
    if (old.event_types is None) != (new.event_types is None):
        old, new = (
            replace(part, event_types=np.full(len(part.items), UNKNOWN, np.int32)) if part.event_types is None else part
            for part in (old, new)
        )
    return old, new


def _namesakes(
    old: Sessions, old_owners: np.ndarray, new: Sessions, new_owners: np.ndarray, gap: int | None
) -> list[tuple[int, int]]:
    """Each new session with the old ones that the reader would have joined it to."""
    order = np.argsort(old_owners, kind="stable")
    offsets, places = spans(*(old_owners[order].searchsorted(new_owners, side) for side in ("left", "right")))
    ours, theirs = row_of(offsets), order[places]
    fits = (new.users[ours] == old.users[theirs]) | (new.users[ours] == UNKNOWN) | (old.users[theirs] == UNKNOWN)
    if gap is not None:
        assert old.times is not None and new.times is not None  # noqa: PT018
        near = new.times[new.offsets[ours]] <= end_times(old)[theirs] + gap
        near &= old.times[old.offsets[theirs]] <= end_times(new)[ours] + gap
        fits &= near | (new_owners[ours] % 2 == 0)
    return list(zip(ours[fits].tolist(), theirs[fits].tolist(), strict=True))


def _same_events(old: Sessions, new: Sessions) -> np.ndarray:
    """[new events] Two clicks on one item in one second are two events, and each has its match once."""
    theirs, ours = (zip(part.items.tolist(), part.times.tolist(), strict=True) for part in (old, new))  # type: ignore[union-attr]
    unmatched, same = Counter(theirs), []
    for event in ours:
        same.append(unmatched[event] > 0)
        unmatched[event] -= 1
    return np.array(same)


def _same_stretch(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """[new events] those in the longest overlap of two stretches of one session."""
    best = slice(0, 0)
    # `new` starts at this place in `old`. Either it begins inside `old`, or `old` begins inside it.
    for shift in (*np.flatnonzero(old == new[0]).tolist(), *(-np.flatnonzero(new == old[0])).tolist()):
        start, stop = max(-shift, 0), min(len(new), len(old) - shift)
        if stop - start > best.stop - best.start and (new[start:stop] == old[start + shift : stop + shift]).all():
            best = slice(start, stop)
    same = np.zeros(len(new), bool)
    same[best] = True
    return same


def _continued(old: Sessions, more: Sessions) -> Sessions:
    both = Sessions.joined([old, more])
    order = slice(None) if both.times is None else np.argsort(both.times, kind="stable")
    events = {name: column[order] for name, column in both.to_arrays().items() if name not in ("offsets", "users")}
    return Sessions(both.offsets[::2], users=both.users.max(keepdims=True), **events)


def _in_copied_runs(new: Log, old: Log) -> np.ndarray:
    """[new sessions] Lines have no ids that last, so an overlap shows only as several equal lines in a row."""

    def runs(log: Log) -> np.ndarray:
        lines = replace(log, session_ids=np.full(len(log.sessions), "", object)).fingerprints()
        count = max(len(lines) - _SAME_LINES + 1, 0)
        return np.sum([lines[step : step + count] * np.uint64(2 * step + 1) for step in range(_SAME_LINES)], 0)

    copied = np.zeros(len(new.sessions), bool)
    copied[np.flatnonzero(np.isin(runs(new), runs(old)))[:, None] + np.arange(_SAME_LINES)] = True
    return copied
