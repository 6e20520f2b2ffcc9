"""Which column plays which role, and why."""

import re
from dataclasses import dataclass, field
from itertools import takewhile

from nextitem.core.errors import NextItemError, unknown_name
from nextitem.data import names, times
from nextitem.data.options import ReadOptions
from nextitem.data.sources.table import Table
from nextitem.data.sql import literal
from nextitem.data.texts import NO_VALUE

_LONGEST_LISTING = 30
_EVENT_TYPE = r"(?i)pv|(page_?)?views?|clicks?|(add_?to_?)?carts?|fav|buy|purchases?|orders?|transaction"
_ASIN = r"B0[0-9A-Z]{8}|0\d{8}[\dX]"


@dataclass
class Columns:
    """The time may take several columns; every other role takes one."""

    chosen: dict[str, list[str]] = field(default_factory=dict)
    why: dict[str, str] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)

    def __contains__(self, role: str) -> bool:
        return bool(self.chosen.get(role))

    def __getitem__(self, role: str) -> str:
        return "+".join(self.chosen[role])

    def choose(self, role: str, columns: list[str], why: str) -> None:
        self.chosen[role], self.why[role] = columns, why

    def free(self, table: Table) -> list[str]:
        taken = {column for columns in self.chosen.values() for column in columns}
        return [column for column in table.types if column not in taken]


def choose_columns(table: Table, given: ReadOptions, remembered: ReadOptions) -> Columns:
    """Options come first, then the columns that a model remembers, then usual names."""
    columns = Columns()
    for role in names.USUAL:
        if (name := getattr(given, f"{role}_col")) is not None:
            if (found := _named(table, role, name)) is None:
                raise unknown_name("column", name, table.types)
            columns.choose(role, found, f"given as --{role}-col")
    _recall(table, columns, remembered)
    if not table.has_header:
        _by_place(table, columns)
    for role in names.USUAL:
        if role not in columns.chosen:
            _by_name(table, columns, role)
    if "session" not in columns.chosen and {"Name", "Lineitem name"} <= set(table.types):
        columns.choose("session", ["Name"], "the order's number in a Shopify export")
    if columns.why.get("time", "").startswith("usual") or "time" not in columns.chosen:
        _complete_time(table, columns)
    if "visitor" in columns and "user" not in columns.chosen:
        columns.choose("user", columns.chosen.pop("visitor"), columns.why.pop("visitor"))
    if "item" not in columns:
        raise NextItemError(f"No column looks like the item id. Name it with --item-col. {listing(table)}")
    if not any(role in columns for role in ("session", "user", "visitor")):
        raise NextItemError(
            f"No column looks like a session or a user. Name one with --session-col or --user-col. {listing(table)}"
        )
    return columns


def attribute_columns(columns: list[str]) -> dict[str, str]:
    """The best of these columns for each of title, category, brand and price."""
    found = {name: names.matches(columns, usual) for name, usual in names.ATTRIBUTES.items()}
    return {name: groups[0][0] for name, groups in found.items() if groups}


def log_attributes(table: Table, columns: Columns) -> dict[str, str]:
    """The log's columns that describe its items. At the top level, `name` is more often a page's or a person's."""
    record = columns["item"].rpartition(".")[0]
    beside = [name for name in columns.free(table) if name.rpartition(".")[0] in ("", record)]
    return attribute_columns([name for name in beside if names.key(name) != "name"])


def listing(table: Table) -> str:
    shown = ", ".join(repr(name[:60]) for name in list(table.types)[:_LONGEST_LISTING])
    return f"The columns are: {shown}{', ...' if len(table.types) > _LONGEST_LISTING else ''}."


def _named(table: Table, role: str, name: str) -> list[str] | None:
    if name not in table.types and name.lower() in ("", "none"):
        return []
    parts = name.split("+") if role == "time" and name not in table.types else [name]
    found = [column for part in parts if (column := names.spelled(part.strip(), table.types))]
    return found if len(found) == len(parts) else None


def _recall(table: Table, columns: Columns, remembered: ReadOptions) -> None:
    wanted = {role: name for role in names.USUAL if (name := getattr(remembered, f"{role}_col")) is not None}
    found = {role: _named(table, role, name) for role, name in wanted.items()}
    same_layout = None not in found.values()
    for role, recalled in found.items():
        # A role that was switched off stays off only in the layout for which that was decided.
        usable = recalled is not None and (recalled or same_layout) and set(recalled) <= set(columns.free(table))
        if usable and role not in columns.chosen:
            columns.choose(role, recalled or [], "remembered by the model")


def _by_name(table: Table, columns: Columns, role: str) -> None:
    groups = names.matches(columns.free(table), names.USUAL[role])
    if groups and role == "session" and names.matches(groups[0], names.ORDER) and _is_sparse(table, groups[0][0]):
        return  # in a log of clicks only purchases have an order, and they belong with the clicks that led to them
    if sum(map(len, groups)) > 1:
        groups = _usable(table, role, groups)
    if not groups:
        return
    best, *others = groups
    if len(best) > 1:
        raise NextItemError(
            f"The {role} column could be {' or '.join(map(repr, best))}. Choose one with --{role}-col, "
            f"as in --{role}-col {best[0]!r}."
        )
    rivals = ", ".join(repr(column) for group in others for column in group)
    columns.choose(role, best, f"usual name, preferred to {rivals}" if rivals else "usual name")
    if role == "item" and others and not names.matches(others[0], names.NOT_AN_ID):
        columns.messages.append(f"Items are read from {best[0]!r}, not from {others[0][0]!r}. --item-col changes that.")


def _usable(table: Table, role: str, groups: list[list[str]]) -> list[list[str]]:
    """Of rival columns, not one that the export left empty, nor a `time` that counts the seconds spent on a page."""
    sample = table.sample([column for group in groups for column in group])
    unfit = {column for column in groups[0] if not sample[column] and table.is_empty(column)}
    if role == "time" and any(times.look_like_times(values, numbers_too=True) for values in sample.values()):
        unfit |= {column for column, values in sample.items() if times.are_small_numbers(values)}
        rest = [column for column in sample if column not in unfit]
        if sample[first := groups[0][0]] and first in unfit and times.are_dates(sample[rest[0]]):
            return [[first, rest[0]]]  # it may as well be the time within that day
    return [kept for group in groups if (kept := [column for column in group if column not in unfit])] or groups


def _is_sparse(table: Table, column: str) -> bool:
    filled = f"NOT regexp_full_match(trim(coalesce({table.text(column)}, '')), {literal(NO_VALUE)})"
    return (table.work.rows(f"SELECT avg(({filled})::INT) FROM (FROM ({table.query}) LIMIT 1000)")[0][0] or 0) < 0.5


def _complete_time(table: Table, columns: Columns) -> None:
    """Joins a date with its time of day or offset, or finds times under a name that is not a usual one."""
    free = columns.free(table)
    if "time" not in columns:
        parts = [names.spelled(part, free) for part in ("year", "month", "day")]
        if all(parts):
            clock = takewhile(bool, (names.spelled(part, free) for part in ("hour", "minute", "second")))
            columns.choose("time", [part for part in (*parts, *clock) if part], "usual names")
            return
        _time_by_values(table, columns)
        if "time" not in columns:
            return
    main = columns["time"]
    dates = [group[0] for group in names.matches(free, names.DATE) if group[0] != main]
    offsets = [column for group in names.matches(free, names.TIME_OFFSET) for column in group]
    if not dates and not offsets:
        return
    sample = table.sample([main, *dates, *offsets])
    parts_of_time = [dates[0], main] if dates and times.are_times_of_day(sample[main]) else [main]
    for offset in offsets:
        after_date = times.are_dates(sample[main]) and times.are_numbers(sample[offset])
        local = times.are_zone_offsets(sample[offset]) and times.are_local(sample[main]) and "utc" not in main.lower()
        if local or (after_date and not re.search("utc|tz|zone", offset.lower())):
            parts_of_time.append(offset)
            break
    if len(parts_of_time) > 1:
        columns.choose("time", parts_of_time, "usual names")


def _time_by_values(table: Table, columns: Columns) -> None:
    free = columns.free(table)
    sample = table.sample(free) if free else {}
    timely = re.compile(r"time|date|stamp|(^|_)(ts|t|at|when)($|_)", re.IGNORECASE)
    found = [name for name in free if times.look_like_times(sample[name], bool(timely.search(name)))]
    # The day on which an item came out or a user signed up says nothing about the order of events.
    found = [
        name
        for name in found
        if not re.search("birth|release|publish|sign_?up|regist|expir|first_?touch", name.lower())
    ]
    if len(found) > 1:
        raise NextItemError(
            f"The time column could be {' or '.join(map(repr, found))}. Choose one with --time-col, "
            "or give --time-col none to go by file order."
        )
    if found:
        columns.choose("time", found, "usual kind of values")


def _by_place(table: Table, columns: Columns) -> None:
    """Without a header, times and event types are known by their values, and whose event it is precedes the item."""
    free = columns.free(table)
    sample = table.sample(free) if free else {}
    timely = [name for name in free if times.look_like_times(sample[name], numbers_too=True)]
    if "time" not in columns.chosen and timely:
        # Ids can be as large as epochs, but come earlier.
        chosen = [name for name in timely if not times.are_numbers(sample[name])][:1] or timely[-1:]
        clock = [name for name in free if times.are_times_of_day(sample[name])]
        columns.choose("time", chosen + clock[: times.are_dates(sample[chosen[0]])], "no header: holds times")
    for role, pattern, why in (("event", _EVENT_TYPE, "event types"), ("item", _ASIN, "ASINs or ISBNs")):
        found = [name for name in columns.free(table) if times.most(pattern, sample[name])]
        if role not in columns.chosen and found:
            columns.choose(role, found[:1], f"no header: holds {why}")
    missing = (
        [] if "session" in columns or "user" in columns else ["user" if "session" in columns.chosen else "session"]
    )
    missing += [] if "item" in columns else ["item"]
    # Coordinates, prices and ratings are not ids.
    free = [name for name in columns.free(table) if not times.most(r"-?\d+\.\d*[1-9]\d*", sample[name], share=0.1)]
    if missing and "time" not in columns and len(free) > len(missing):
        raise NextItemError(
            f"The file has {len(table.types)} columns, no header and no times. Number the columns, as in "
            "--session-col 1 --item-col 2, or give --rows sessions if each line is one session's items."
        )
    for role, column in zip(missing, free, strict=False):
        columns.choose(role, [column], "no header: guessed from its place")
    if missing:
        guesses = " and ".join(f"{columns[role]} for --{role}-col" for role in missing if role in columns)
        columns.messages.append(f"The file has no header. Check the guess: {guesses}.")
