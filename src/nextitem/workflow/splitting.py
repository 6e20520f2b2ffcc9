"""Cutting one log into a training log and a test log."""

from datetime import date
from typing import Any

from nextitem.core.errors import NextItemError
from nextitem.core.request import iso_microseconds
from nextitem.data.reading import read
from nextitem.evaluation.split import Split, split_at, split_newest


def split(log: Any, at: str | date | None = None, share: float = 0.1) -> Split:
    """Splits by time: at the ISO date or time `at` (UTC unless it says otherwise), or before the newest `share`."""
    whole = read(log)
    if at is None:
        if not 0 < share < 1:
            raise NextItemError(f"share must lie between 0 and 1, not {share}.")
        parts = split_newest(whole, share)
    elif whole.sessions.times is None:
        raise NextItemError("This log has no times, so it cannot be split at a date. Give a share instead.")
    else:
        parts = split_at(whole, _microseconds(at))
    if not len(parts.older.sessions) or not len(parts.newer.sessions):
        raise NextItemError("All sessions fall on one side of the split. See the log's span with `nextitem inspect`.")
    return parts


def _microseconds(at: str | date) -> int:
    try:
        return iso_microseconds(str(at))
    except ValueError:
        raise NextItemError(
            f"Cannot read {at!r} as a time. Write it as 2026-03-01 or 2026-03-01T12:00+01:00."
        ) from None
