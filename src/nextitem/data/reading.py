"""`read`: any source of events in, a Log out."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.core.sessions import MICROSECONDS_A_DAY, Sessions
from nextitem.data import cleaning, filters, names, times
from nextitem.data.attributes import with_catalogue, with_own_attributes
from nextitem.data.columns import Columns, choose_columns, log_attributes
from nextitem.data.datasets.names import read_prepared
from nextitem.data.events import Events, load_events
from nextitem.data.options import NEVER_REMEMBERED, ReadOptions
from nextitem.data.sessionizing import sessionize
from nextitem.data.sources import open_table
from nextitem.data.sources.table import Table
from nextitem.data.sql import literal

_YEAR_1973 = 10**14  # numbers below it are no epochs


@dataclass(frozen=True, eq=False)
class Reading:
    """A log, with what only its reader saw."""

    log: Log
    columns: Columns
    events: Events


def read(source: Any, *, like: Mapping[str, Any] | None = None, **options: Any) -> Log:
    """Reads a file, folder, glob, database, data frame or "-" (standard input) into sessions.

    `options` are the fields of `ReadOptions`. `like` is the `layout` of an earlier log, as a model remembers it: it
    fills in for options that are not given, as far as it fits this log.
    """
    if not isinstance(source, Log):
        return understand(source, like, options).log
    if stated := [name for name, value in options.items() if value is not None]:
        raise NextItemError(f"This log has already been read, so {stated[0]} cannot apply. Read its source again.")
    return _without_ignored(source, ReadOptions.parse({"ignore_items": (like or {}).get("ignore_items")}).ignored)


def understand(
    source: Any, like: Mapping[str, Any] | None, options: Mapping[str, Any], inspecting: bool = False
) -> Reading:
    if prepared := read_prepared(source, like is not None, options):
        return Reading(prepared, Columns(), Events({}, None, None, {}, []))
    catalogue = options.get("catalogue")  # which may be a data frame
    stated = {name: value for name, value in options.items() if value is not None and name != "catalogue"}
    recalled = {name: value for name, value in (like or {}).items() if name not in NEVER_REMEMBERED}
    given, remembered, settings = (ReadOptions.parse(*layers) for layers in ([stated], [recalled], [recalled, stated]))

    with open_table(source, settings) as table:
        columns = choose_columns(table, given, remembered)
        attributes = log_attributes(table, columns)
        if inspecting and (quantities := names.matches(columns.free(table), names.QUANTITY)):
            columns.choose("quantity", quantities[0][:1], "usual name")
        clock = []
        if "time" in columns:
            clock = times.readings(table, columns.chosen["time"], given.time_format, remembered.time_format)
        events = load_events(table, columns, attributes, clock, _condition(table, columns, given, settings), settings)
    _recognise_users(events, columns)

    log, rows, newest_first = sessionize(events, settings.gap_microseconds)
    messages = [*columns.messages, *events.messages, *_doubts(log, columns, events, given)]
    if newest_first:
        messages.append("The log lists its newest row first, so events at one time were reversed too.")
    if attributes:
        log = with_own_attributes(log, rows, {name: events.texts.pop(name) for name in attributes})
    log = _without_basket_order(log, settings, messages)
    if "session" in columns and _are_places(log.sessions):
        log = replace(log, sessions=replace(log.sessions, times=None))
        messages.append(f"Column {columns['time']!r} starts anew in each session, so it only orders their events.")
    if events.dropped:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in events.dropped.items())
        messages.append(f"Dropped {sum(events.dropped.values()):,} rows ({reasons}).")
    layout = _layout(settings, columns, events.time_format)
    for name in log.catalogue.columns:
        columns.choose(name, [attributes[name]], "usual name")
    log = replace(log, layout=layout, dropped=events.dropped, messages=tuple(messages))
    if catalogue is not None:
        log = with_catalogue(log, catalogue, columns["item"], settings)
    return Reading(log, columns, events)


def _doubts(log: Log, columns: Columns, events: Events, given: ReadOptions) -> Iterator[str]:
    if given.ignored and (absent := sorted(given.ignored.difference(events.texts["item"].values.to_pylist()))):
        yield f"--ignore-items lists {len(absent):,} ids that this log lacks, such as {absent[0]!r}."
    if blanks := [id_ for id_ in ("NULL", "null", "None", "nan", "NaN", "undefined") if id_ in log.ids.items.ids]:
        yield f"{blanks[0]!r} is read as an item. If it stands for none, give --ignore-items {','.join(blanks)}."
    if shown := [name for name in log.ids.event_types.ids if re.search("(?i)impression|item_list|list viewed", name)]:
        example = shlex.quote(filters.example(columns["event"], f"<> {literal(shown[0])}"))
        yield f"Events such as {shown[0]!r} are items shown, not chosen. Leave them out with --filter {example}."
    small = events.times is not None and events.time_format == "s" and events.times.max() < _YEAR_1973
    if small and "session" not in columns and not given.time_format:
        yield f"Column {columns['time']!r} is read as seconds, which --gap relies on. --time-format gives another unit."


def _are_places(sessions: Sessions) -> bool:
    """Whether the times count from each session's start. A split at such a time would cut every session in two."""
    if sessions.times is None or len(sessions) < 2 or sessions.times.max() >= _YEAR_1973:
        return False
    starts = sessions.times[sessions.offsets[:-1]]
    return bool(starts[len(starts) // 2] == starts[0])


def _without_ignored(log: Log, ignored: set[str]) -> Log:
    """What a model's cleaning can still do for a log that was read without it."""
    unwanted = np.isin(log.sessions.items, log.ids.items.encode(ignored)) if ignored else None
    if unwanted is None or not unwanted.any():
        return log
    if unwanted.all():
        raise NextItemError("The model ignores every item of this log. Give another log.")
    log = replace(cleaning.keeping(log, ~unwanted), dropped=log.dropped | {"ignored item": int(unwanted.sum())})
    return _without_basket_order(log, ReadOptions.parse({"ties": log.layout.get("ties", "auto")}), [])


def _condition(table: Table, columns: Columns, given: ReadOptions, settings: ReadOptions) -> str | None:
    if not settings.filter:
        return None
    try:
        return filters.condition(table, settings.filter)
    except filters.MissingColumnError:
        if given.filter:
            raise
        columns.messages.append(f"The model's filter {settings.filter!r} was not applied: this log lacks its columns.")
        return None


def _recognise_users(events: Events, columns: Columns) -> None:
    """A column of a file with no header that was taken for sessions holds users, if its ids last for days."""
    if events.times is None or "user" in columns or "guessed" not in columns.why.get("session", ""):
        return
    ids = events.texts["session"]
    first, last = np.full(len(ids.values), times.LATEST), np.full(len(ids.values), times.EARLIEST)
    np.minimum.at(first, ids.codes, events.times)
    np.maximum.at(last, ids.codes, events.times)
    spans = (last - first)[last > first]
    if (spans > MICROSECONDS_A_DAY).sum() > 0.1 * len(spans):
        events.texts["user"] = events.texts.pop("session")
        columns.choose(
            "user", columns.chosen.pop("session"), columns.why.pop("session") + ", and its ids last for days"
        )


def _without_basket_order(log: Log, settings: ReadOptions, messages: list[str]) -> Log:
    if settings.ties == "keep" or log.sessions.times is None:
        return log
    chosen = cleaning.baskets(log.sessions) if settings.ties == "auto" else np.ones(len(log.sessions), bool)
    if not chosen.any():
        return log
    if settings.ties == "auto":
        messages.append(
            f"{chosen.sum():,} of {len(chosen):,} sessions are baskets: most of their events share one time, so those "
            "were shuffled. --ties keep leaves them in file order."
        )
    return cleaning.shuffle_ties(log, chosen)


def _layout(settings: ReadOptions, columns: Columns, time_format: str | None) -> dict[str, Any]:
    layout = settings.model_dump(exclude=set(NEVER_REMEMBERED))
    layout |= {f"{role}_col": None for role in names.USUAL}
    layout |= {f"{role}_col": columns[role] or "none" for role in names.USUAL if role in columns.chosen}
    if time_format in ("day-first", "month-first", "days"):
        layout["time_format"] = time_format
    return layout
