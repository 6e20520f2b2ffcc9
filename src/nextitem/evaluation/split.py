"""Splitting a log by time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextitem.core.catalogue import Listing
from nextitem.core.log import Log
from nextitem.core.sessions import MICROSECONDS_A_DAY

_FEW_SESSIONS = 200


class Split(NamedTuple):
    older: Log
    newer: Log
    warnings: tuple[str, ...]


def split_at(log: Log, cut: int) -> Split:
    """A session belongs to the side on which it starts, and the older side stops at `cut` (microseconds, UTC)."""
    times = log.sessions.times
    assert times is not None
    newer = log.take(np.flatnonzero(times[log.sessions.offsets[:-1]] >= cut))
    return _checked(log.keep_events(times < cut), newer)


def split_newest(log: Log, share: float, max_events: int | None = None) -> Split:
    """Holds out the newest sessions, which hold about `share` of the events."""
    offsets, times = log.sessions.offsets, log.sessions.times
    held_out = min(share * offsets[-1], max_events or np.inf)
    first = min(max(int(np.searchsorted(offsets, offsets[-1] - held_out)), 1), len(log.sessions) - 1)
    if times is not None and times[offsets[first]] > times[0]:
        return split_at(log, times[offsets[first]])
    return _checked(log.take(np.arange(first)), log.take(np.arange(first, len(log.sessions))))


def _checked(older: Log, newer: Log) -> Split:
    if not older.catalogued:  # its unseen items would be exactly those that are clicked later
        older = replace(older, unseen=Listing())
    warnings = []
    if (usable := int((newer.sessions.lengths > 1).sum())) < _FEW_SESSIONS:
        warnings.append(f"The log is short: only {usable} held-out sessions can be scored, so the figures are rough.")
    before, after = older.sessions.times, newer.sessions.times
    if before is not None and after is not None and len(before) and len(after):
        days = (after.max() - before.min()) / MICROSECONDS_A_DAY
        if days < 2:
            warnings.append(
                f"The log spans only {days * 24:.1f} hours, so a split by time says little about next week."
            )
    return Split(older, newer, tuple(warnings))
