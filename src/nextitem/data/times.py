"""Times in any usual spelling, as SQL that gives microseconds since 1970. Times with no offset count as UTC."""

import re
from statistics import median
from typing import NamedTuple

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.request import MICROSECONDS_IN, SMALLEST_EPOCH, epoch_unit
from nextitem.data.sources.table import Table
from nextitem.data.sql import as_number, identifier, literal
from nextitem.data.texts import NO_VALUE

NO_TIME = -(2**62)
UNREADABLE = NO_TIME + 1
EARLIEST, LATEST = (int(np.datetime64(year, "us").astype(np.int64)) for year in ("1000", "9999"))

_SPREADSHEET_1970 = 25_569
_NUMBER = r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?"
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b"
_MONTH_NAME = r"(?i).*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d\d"
_TIME_OF_DAY = r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m|z|utc|[-+]\d\d(:?\d\d)?)?"
_SPREADSHEET_DAY_ZERO = "1899-12-3[01] "  # which workbooks put before a bare time of day
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M%z", " %H:%M:%S%z"]
_CLOCKS += [" %H:%M:%S %z", " %H:%M:%S.%f%z", " %H:%M:%S UTC", " %H:%M:%S GMT", " %I:%M:%S.%f %p", " %H"]
_NAMED_DATES = ("%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_PROGRAMS_TIMES = ["%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y", "%a %b %d %Y %H:%M:%S GMT%z"]
_PROGRAMS_TIMES += ["%a, %d %b %Y %H:%M:%S GMT", "%a, %d %b %Y %H:%M:%S %z", "%d/%b/%Y:%H:%M:%S %z"]


class Reading(NamedTuple):
    """One way to read the time column."""

    format: str
    sql: str


def are_numbers(values: list[str]) -> bool:
    return most(_NUMBER, values)


def are_small_numbers(values: list[str]) -> bool:
    """Too small to be epochs or a spreadsheet's days."""
    return are_numbers(values) and _typical(values) < 30_000


def are_local(values: list[str]) -> bool:
    """Whether these are written times that do not say what zone they are in."""
    return not are_numbers(values) and not most(r".*:\d\d([.,]\d+)?\s*(Z|UTC|GMT|[-+]\d\d).*", values)


def are_dates(values: list[str]) -> bool:
    return most(f"({_YEAR_FIRST}|{_YEAR_LAST}|{_COMPACT_DATE})([ T]00:00(:00)?(\\+00)?)?", values, share=0.99)


def are_times_of_day(values: list[str]) -> bool:
    return most(_TIME_OF_DAY, [re.sub(_SPREADSHEET_DAY_ZERO, "", value) for value in values])


def are_zone_offsets(values: list[str]) -> bool:
    return most(r"(UTC|GMT)?[-+]\d\d:?\d\d|Z", values)


def look_like_times(values: list[str], numbers_too: bool) -> bool:
    """Whether these are dates, or numbers that are epochs of the years 1990 to 2039."""
    if are_numbers(values):
        return numbers_too and any(6.3e14 < _typical(values) * scale < 2.2e15 for scale in (1e6, 1e3, 1, 1e-3))
    return most(f"({_YEAR_FIRST}|{_YEAR_LAST})([ T,].*)?", values) or most(_MONTH_NAME + r".*:\d\d.*", values)


def readings(table: Table, columns: list[str], given: str | None, remembered: str | None) -> list[Reading]:
    """The ways in which these columns may be meant. Only the whole column can tell day-first from month-first."""
    main, *rest = columns
    type_ = table.types[main]
    if not rest and type_.startswith(("TIMESTAMP", "DATE")):
        return [Reading("timestamp", _marked(f"epoch_us({identifier(main)})", table.text(main)))]
    sample = table.sample(columns)
    if not sample[main]:
        later = f"SELECT * FROM ({table.query}) WHERE trim({table.text(main)}) <> ''"
        sample = Table(table.work, later, table.types).sample(columns)
    text, values, shift = table.text(main), sample[main], "0"
    if len(rest) >= 2 and all(are_numbers(sample[column]) for column in columns):
        fields = [f"try_cast({table.text(column)} AS BIGINT)" for column in columns]  # from the year down
        moment = f"epoch_us(try(make_timestamp({', '.join([*fields, '0', '0', '0'][:6])})))"
        return [Reading("year, month and day", _marked(moment, text))]
    for column in rest:
        part = f"trim({table.text(column)})"
        if are_numbers(sample[column]):
            shift += f" + try_cast({as_number(part)} * 1000 AS BIGINT)"
        elif are_zone_offsets(sample[column]):
            shift += f" + epoch_us(try_cast('1970-01-01 00:00:00' || ltrim({part}, 'UTCGM') AS TIMESTAMPTZ))"
        else:
            clock = _patterns(f"'1970 ' || regexp_replace({part}, '^{_SPREADSHEET_DAY_ZERO}', '')", ("%Y",))
            shift += f" + coalesce({_iso(f'''('1970-01-01 ' || {part})''')}, {clock})"
    ways = _ways(table, main, text, values, given, remembered)
    if not ways:
        raise NextItemError(
            f"Cannot read times such as {values[0][:60]!r} in column {main!r}. Give their pattern, as in "
            "--time-format '%d.%m.%Y %H:%M', or another column with --time-col (none goes by file order)."
        )
    return [Reading(name, _marked(f"{sql} + {shift}" if rest else sql, text)) for name, sql in ways.items()]


def settle(found: dict[str, np.ndarray], column: str, remembered: str | None) -> str:
    """The format, among those tried, that reads the most rows."""
    if len(found) == 1:
        return next(iter(found))
    failures = {name: int((times == UNREADABLE).sum()) for name, times in found.items()}
    if len(set(failures.values())) > 1:
        return min(failures, key=failures.__getitem__)
    if remembered in found:
        return remembered
    day_first, month_first = found.values()
    differing = np.flatnonzero(day_first != month_first)
    if not len(differing):
        return "day-first or month-first"
    one, other = (np.datetime64(int(times[differing[0]]), "us").astype("M8[D]") for times in found.values())
    raise NextItemError(
        f"Every date in column {column!r} could be day-first or month-first: row {differing[0] + 1:,} is {one} or "
        f"{other}. Say which with --time-format day-first or --time-format month-first."
    )


def _ways(
    table: Table, name: str, text: str, values: list[str], given: str | None, remembered: str | None
) -> dict[str, str]:
    if given is not None:
        return {given: _sql_for(given, text)}
    if remembered and "%" in remembered and values:
        attempt = _sql_for(remembered, literal(values[0]))
        if table.work.rows(f"SELECT {attempt}")[0][0] is not None:
            return {remembered: _sql_for(remembered, text)}
    if most(_COMPACT_DATE + r"(T?[0-2]\d([0-5]\d){0,2}Z?)?", values, share=0.99):
        return {"yyyymmdd": f"epoch_us(try_strptime(rpad(translate({text}, 'TZ ', ''), 14, '0'), '%Y%m%d%H%M%S'))"}
    if are_numbers(values):
        unit = _unit(name, values, remembered)
        return {unit: _sql_for(unit, text)}
    if not values or most(_YEAR_FIRST + ".*", values):
        return {"ISO": f"coalesce({_iso(text)}, {_patterns(_tidied(text), ('%Y %m %d',))})"}
    if most(_YEAR_LAST + ".*", values, share=0.3):
        return _both_orders(table, text, values[0])
    if most(_MONTH_NAME + ".*", values):
        unix = rf"epoch_us(try_strptime(trim(regexp_replace({text}, '\(.*', '')), {_PROGRAMS_TIMES}))"
        return {"month names": f"coalesce({_patterns(_tidied(text), _NAMED_DATES)}, {unix})"}
    return {}


def _both_orders(table: Table, text: str, first: str) -> dict[str, str]:
    """Values that are spelled like the first, as nearly all are, are spared the search through every pattern."""
    ways = {order: _sql_for(order, text) for order in ("day-first", "month-first")}
    if not (date := re.match(r"\d+([-/.])\d+\1\d{4}\b", first)):
        return ways
    dates = [date[1].join(parts) for parts in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))]
    for clock in _CLOCKS:
        both = ", ".join(literal(date + clock) for date in dates)
        if table.work.rows(f"SELECT try_strptime({literal(first)}, [{both}]) IS NOT NULL")[0][0]:
            quick = [f"epoch_us(try_strptime({text}, {literal(date + clock)}))" for date in dates]
            return {
                order: f"CASE WHEN coalesce({', '.join(quick)}) >= {EARLIEST} THEN {own} ELSE {slow} END"
                for (order, slow), own in zip(ways.items(), quick, strict=True)
            }
    return ways


def _unit(name: str, values: list[str], remembered: str | None) -> str:
    typical = _typical(values)
    if typical >= SMALLEST_EPOCH:
        return epoch_unit(typical)
    if remembered in MICROSECONDS_IN:
        return remembered
    numbers = _floats(values)
    # Spreadsheets count days from 1900. These are the years 1990 to 2039.
    like_days = bool(re.search("(?i)date|day", name)) or any(number % 1 for number in numbers)
    return "days" if like_days and all(32_874 < number < 51_136 for number in numbers) else "s"


def _sql_for(format_: str, text: str) -> str:
    if format_ == "ns":  # which has more digits than a double
        return f"try_cast({text} AS BIGINT) // 1000"
    if format_ == "days":
        return f"try_cast(({_decimal(text)} - {_SPREADSHEET_1970}) * 86400000 AS BIGINT) * 1000"
    if format_ in MICROSECONDS_IN:
        return f"try_cast({_decimal(text)} * {MICROSECONDS_IN[format_]} AS BIGINT)"
    if format_ in ("day-first", "month-first"):
        order = "%d %m" if format_ == "day-first" else "%m %d"
        dated = _patterns(_tidied(text), (f"{order} %y", f"{order} %Y"))
        return f"CASE WHEN regexp_matches({text}, '^\\s*\\d{{4}}') THEN {_iso(text)} ELSE {dated} END"
    if "%" not in format_:
        raise NextItemError(
            f"--time-format cannot be {format_!r}. Give day-first, month-first, s, ms, us, ns, days, "
            "or a pattern such as '%d.%m.%Y %H:%M'."
        )
    return f"epoch_us(try_strptime(trim({text}), {literal(format_)}))"


def _iso(text: str) -> str:
    # A cast to TIMESTAMP drops an offset, but is many times faster than one that goes through the calendar library.
    plain = " OR ".join(f"suffix({text}, '{ending}')" for ending in ("Z", " UTC", "+00:00"))
    plain += f" OR (strlen({text}) = 19 AND {text}[17] = ':')"
    return (
        f"CASE WHEN {plain} OR NOT regexp_matches({text}, ':.*[-+a-zA-Z]') "
        f"THEN epoch_us(try_cast({text} AS TIMESTAMP)) "
        f"ELSE epoch_us(try_cast(replace(replace({text}, ' +', '+'), ' -', '-') AS TIMESTAMPTZ)) END"
    )


def _tidied(text: str) -> str:
    """The date's three parts with single spaces after them, whatever stood between them."""
    parts = r"'^\s*([[:alnum:]]+)[-/., ]+([[:alnum:]]+)[-/., ]+(\d+)[T, ]*'"
    return rf"trim(replace(regexp_replace({text}, {parts}, '\1 \2 \3 '), ',', '.'))"


def _patterns(text: str, dates: tuple[str, ...]) -> str:
    formats = ", ".join(literal(date + clock) for clock in _CLOCKS for date in dates)
    return f"epoch_us(try_strptime({text}, [{formats}]))"


def _decimal(text: str) -> str:
    return f"coalesce(try_cast({text} AS DOUBLE), try_cast(replace({text}, ',', '.') AS DOUBLE))"


def _marked(microseconds: str, text: str) -> str:
    written = f"NOT regexp_full_match(trim({text}), {literal(NO_VALUE + '|nat|0000-00-00.*')})"
    return f"coalesce({microseconds}, CASE WHEN {written} THEN {UNREADABLE} ELSE {NO_TIME} END)"


def most(pattern: str, values: list[str], share: float = 0.5) -> bool:
    matches = re.compile(pattern).fullmatch
    return sum(bool(matches(value[:100])) for value in values) > share * len(values)


def _floats(values: list[str]) -> list[float]:
    return [float(value.replace(",", ".")) for value in values if re.fullmatch(_NUMBER, value)] or [0]


def _typical(values: list[str]) -> float:
    return abs(median(_floats(values)))
