"""One session as a caller spells it, turned into what `evaluate` would have read from a log."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.log import Ids
from nextitem.core.sessions import MICROSECONDS_A_DAY, Sessions
from nextitem.core.vocabulary import UNKNOWN, as_id

MICROSECONDS_IN = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "days": float(MICROSECONDS_A_DAY)}
SMALLEST_EPOCH = 1e8
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_MICROSECONDS = 2.6e17  # the year 10,000


def listed(values: object) -> list[object]:
    """A single value stands for a list of one."""
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)


def session_of(
    ids: Ids, items: np.ndarray, user: object, event_types: object, times: object, time_format: object = None
) -> Sessions:
    """`event_types` and `times` are None, or hold one entry for each of the indices `items`.

    As in a log, times put the events in order, and a type that is missing or that `ids` lacks counts as none.
    `time_format` is the training log's, which gives the unit of numbers that are too small to be epochs.
    """
    users = np.array([UNKNOWN], np.int32) if user is None else ids.users.encode([as_id(user)])
    types, moments = _one_each(event_types, "event types", len(items)), _one_each(times, "times", len(items))
    events = {"items": items}
    if types:
        events["event_types"] = ids.event_types.encode_any_case(["" if name is None else as_id(name) for name in types])
    if moments:
        events["times"] = np.array([microseconds_of(moment, time_format) for moment in moments], np.int64)
        order = np.argsort(events["times"], kind="stable")
        events = {name: column[order] for name, column in events.items()}
    return Sessions(np.array([0, len(items)]), users=users, **events)


def epoch_unit(size: float) -> str:
    """The unit in which an epoch of this size falls after 1973."""
    return "s" if size < 1e11 else "ms" if size < 1e14 else "us" if size < 1e17 else "ns"


def iso_microseconds(text: str) -> int:
    """Since 1970. A time with no offset counts as UTC. Raises ValueError for any other spelling."""
    moment = datetime.fromisoformat(text)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def _one_each(values: object, name: str, count: int) -> list[object]:
    entries = [] if values is None else listed(values)
    if values is not None and len(entries) != count:
        raise NextItemError(f"Got {len(entries):,} {name} for {count:,} items. Give one for each item, or none at all.")
    return entries


def microseconds_of(moment: object, time_format: object) -> int:
    text = str(moment).strip()
    with suppress(ValueError, OverflowError):
        if not text.lstrip("-").replace(".", "", 1).isdigit():
            return iso_microseconds(text.removesuffix(" UTC"))
    with suppress(ValueError):
        number = float(text)
        small = time_format if time_format in ("ms", "us", "ns") else "s"
        microseconds = number * MICROSECONDS_IN[epoch_unit(number) if number >= SMALLEST_EPOCH else str(small)]
        if abs(microseconds) < _MAX_MICROSECONDS:
            return round(microseconds)
    raise NextItemError(
        f"Cannot read {text[:60]!r} as a time. Write it as 2026-03-01T12:00:05+01:00, or as seconds or milliseconds "
        "since 1970."
    )
