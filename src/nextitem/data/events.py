"""One pass over a table: its rows as arrays, in file order, less those that are dropped and counted."""

import re
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from nextitem.core import mapped
from nextitem.core.arrow import to_numpy
from nextitem.core.errors import NextItemError
from nextitem.core.vocabulary import UNKNOWN
from nextitem.data import names, times
from nextitem.data.columns import Columns
from nextitem.data.options import ReadOptions
from nextitem.data.sources.table import Malformed, Table
from nextitem.data.texts import Column, Texts
from nextitem.data.workers import workers

_BATCH_ROWS = 1 << 17
_LOCATED = 5


@dataclass(eq=False)
class Events:
    texts: dict[str, Texts]  # by role or attribute
    times: np.ndarray | None
    time_format: str | None
    dropped: dict[str, int]
    messages: list[str]


def load_events(
    table: Table,
    columns: Columns,
    attributes: dict[str, str],
    clock: list[times.Reading],
    condition: str | None,
    options: ReadOptions,
) -> Events:
    wanted = {role: columns[role] for role in columns.chosen if role in columns and role != "time"} | attributes
    numbers = {reading.format: reading.sql for reading in clock}
    if condition:
        numbers["filter"] = f"coalesce({condition}, false)::TINYINT"
    texts, arrays = scan(table, {name: table.text(column) for name, column in wanted.items()}, numbers)
    passes = arrays.pop("filter", None)
    malformed = table.malformed()
    events = Events(texts, None, None, {"malformed row": sum(bad.lines for bad in malformed)}, [])
    rows = len(texts["item"].codes)
    if clock and rows:
        events.time_format = times.settle(arrays, columns["time"], options.time_format)
        events.times = arrays[events.time_format]
        if events.times.max() == times.NO_TIME:
            events.times = events.time_format = None
            events.messages.append(f"Column {columns['time']!r} is empty, so file order is taken as time order.")
    events.messages += check_malformed(malformed, rows, options)

    _check_quotes(texts["item"])
    kept = np.ones(rows, bool)
    for reason, unwanted in _reasons_to_drop(events, columns, passes, options):
        unwanted = unwanted & kept
        events.dropped[reason] = count = int(np.count_nonzero(unwanted))
        kept ^= unwanted
        if reason == "unreadable time" and count:
            events.messages.append(_check_unreadable(table, columns, unwanted, options))
    events.dropped = {reason: count for reason, count in events.dropped.items() if count}
    if not kept.any():
        raise _nothing_left(rows, events.dropped, options)
    if events.dropped.get("no item", 0) > rows / 2:
        events.messages.append(f"Most rows have nothing in {columns['item']!r}. Is --item-col another column?")
    if not kept.all():
        events.texts = {name: Texts(mapped.take(column.codes, kept), column.values) for name, column in texts.items()}
        events.times = None if events.times is None else mapped.take(events.times, kept)
    return events


def scan(
    table: Table, texts: dict[str, str], numbers: dict[str, str]
) -> tuple[dict[str, Texts], dict[str, np.ndarray]]:
    """The values of these SQL expressions in every row. `numbers` must never be NULL."""
    selected = ", ".join(f"{sql} AS value{place}" for place, sql in enumerate([*texts.values(), *numbers.values()]))
    columns, spools = {name: Column() for name in texts}, {name: mapped.Spool() for name in numbers}
    adding: dict[str, Future[None]] = {}
    with workers() as start:
        for batch in table.work.connection.sql(f"SELECT {selected} FROM ({table.query})").to_arrow_reader(_BATCH_ROWS):
            for name, values in zip(texts, batch.columns, strict=False):
                if name in adding:  # which keeps the order, and unencoded text from piling up
                    adding[name].result()
                adding[name] = start(columns[name].add, values)
            for spool, values in zip(spools.values(), batch.columns[len(texts) :], strict=True):
                spool.add(to_numpy(values).copy())  # a view would keep the whole batch alive
        for job in adding.values():
            job.result()
        merged = {name: start(column.texts, name == "item") for name, column in columns.items()}
        joined = {name: spool.whole() for name, spool in spools.items()}
        return {name: job.result() for name, job in merged.items()}, joined


def check_malformed(malformed: list[Malformed], good_rows: int, options: ReadOptions) -> list[str]:
    """Refuses too many malformed rows, or else says where they are."""
    if not malformed:
        return []
    count = sum(bad.lines for bad in malformed)
    located = "; ".join(f"{bad.where}: {bad.problem}" for bad in malformed[:_LOCATED])
    summary = f"{count:,} of {count + good_rows:,} rows are malformed ({located})."
    _check_share(count / (count + good_rows), summary, "Mend them", options)
    return [f"{summary} They were left out."]


def _reasons_to_drop(
    events: Events, columns: Columns, passes: np.ndarray | None, options: ReadOptions
) -> Iterator[tuple[str, np.ndarray]]:
    items = events.texts["item"]
    owners = {role: events.texts[role] for role in ("session", "user", "visitor") if role in events.texts}
    no_item = items.codes == UNKNOWN
    no_owner = np.logical_and.reduce([owner.codes == UNKNOWN for owner in owners.values()])
    yield "empty row", no_item & no_owner
    yield "no item", no_item
    yield "no session or user", no_owner
    if (headers := items.isin({columns["item"]})).any():  # as in files joined by `cat`
        role = next(iter(owners))
        yield "repeated header", headers & owners[role].isin({columns[role]})
    last = [word for ids in (items, *owners.values()) for word in ids.decode(np.setdiff1d(ids.codes[-1:], UNKNOWN))]
    if any(re.fullmatch(names.TOTAL, word) for word in last):
        yield "row of totals", np.arange(len(no_item)) == len(no_item) - 1
    if passes is not None:
        yield "filter", passes == 0
    if options.ignored:
        yield "ignored item", items.isin(options.ignored)
    if events.times is not None:
        yield "no time", events.times == times.NO_TIME
        yield "unreadable time", (events.times < times.EARLIEST) | (events.times > times.LATEST)


def _check_quotes(items: Texts) -> None:
    """Two stray quotes make valid CSV, in which all the rows between them are one value."""
    if (broken := items.matching(r"(?s).*\n.*")).any():
        row = int(broken.argmax())
        raise NextItemError(
            f"The item id in row {row + 1:,} of the data runs over several lines: "
            f"{items.decode(items.codes[row : row + 1])[0][:60]!r}. Look for a stray quote there."
        )


def _check_unreadable(table: Table, columns: Columns, unreadable: np.ndarray, options: ReadOptions) -> str:
    row, count = int(unreadable.argmax()), int(unreadable.sum())
    parts = ", ".join(map(table.text, columns.chosen["time"]))
    value = table.work.rows(f"SELECT concat_ws(' ', {parts}) FROM ({table.query}) LIMIT 1 OFFSET {row}")[0][0]
    summary = (
        f"{count:,} of {len(unreadable):,} times in column {columns['time']!r} cannot be read, "
        f"first {value[:60]!r} in row {row + 1:,} of the data."
    )
    _check_share(count / len(unreadable), summary, "Mend them, give their --time-format", options)
    return f"{summary} Their rows were left out."


def _check_share(share: float, summary: str, remedy: str, options: ReadOptions) -> None:
    if share > options.max_bad_rows:
        enough = np.ceil(share * 100) / 100
        raise NextItemError(f"{summary} {remedy}, or leave them out with --max-bad-rows {enough:g}.")


def _nothing_left(rows: int, dropped: dict[str, int], options: ReadOptions) -> NextItemError:
    if not dropped:
        return NextItemError("The log is empty: it has no events. Give a log with a row for each event.")
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
    remedy = f"Loosen --filter {options.filter!r}" if "filter" in dropped else "Check the columns and --ignore-items"
    return NextItemError(f"None of the log's {rows:,} rows is left ({reasons}). {remedy}.")
