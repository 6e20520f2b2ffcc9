"""CSV, TSV and their kin: where the table starts, and which lines of it are malformed."""

import csv
import re
from collections import Counter
from itertools import groupby, islice
from typing import Any, NamedTuple

from nextitem.core.errors import NextItemError
from nextitem.data import names, times
from nextitem.data.options import ReadOptions
from nextitem.data.sources.table import Malformed, Table, path_list
from nextitem.data.sources.text import MAX_LINE_BYTES, TextFile
from nextitem.data.sql import Workspace, literal

_DELIMITERS = ("\t", "::", ",", ";", "|", " ")
_LINES_ABOVE_HEADER = 30
_SAMPLE_LINES = 200
_MAX_COLUMNS = 2000
_NO_ROW = r"[\s\x1a,;`]+"  # blank, or what an editor or a code fence leaves at the end
_NUMBER_OR_TIME = re.compile(r"[-+]?\d[-\d.:/ TZ+]*")
_PROBLEMS = {"MISSING COLUMNS": "too few fields", "TOO MANY COLUMNS": "too many fields"}
_PROBLEMS |= {"UNQUOTED VALUE": "a quote is not closed"}


class Dialect(NamedTuple):
    columns: tuple[str, ...]
    delimiter: str = ","
    skip: int = 1  # lines before the first row of data
    has_header: bool = True
    quote: str = '"'
    escape: str = '"'
    line_end: str | None = None  # DuckDB takes the first that it meets, even inside quotes


def open_delimited(work: Workspace, files: list[TextFile], options: ReadOptions, catalogue: bool) -> list[Table]:
    """A table for each run of files in one dialect."""
    runs = groupby(files, key=lambda file: _dialect(file, options, catalogue))
    return [open_dialect(work, list(run), dialect) for dialect, run in runs]


def open_dialect(work: Workspace, files: list[TextFile], dialect: Dialect) -> Table:
    """Every column is text, or `007` would become 7."""
    types = dict.fromkeys(_distinct(dialect.columns), "VARCHAR")
    columns = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in types)
    rejects = f"rejects_{work.new_file().name}"
    line_end = f"new_line = {dialect.line_end!r}, " if dialect.line_end else ""
    query = (
        f"FROM read_csv({path_list([file.path for file in files])}, auto_detect = false, header = false, "
        f"columns = {{{columns}}}, skip = {dialect.skip}, delim = {literal(dialect.delimiter)}, "
        f"quote = {literal(dialect.quote)}, escape = {literal(dialect.escape)}, compression = 'none', "
        f"hive_partitioning = false, max_line_size = {2 * MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES}, "
        f"{line_end}store_rejects = true, rejects_table = '{rejects}', rejects_scan = '{rejects}_scans')"
    )
    return Table(work, query, types, dialect.has_header, lambda: _malformed(work, files, rejects, query, dialect.skip))


def _find_header(lines: list[str], options: ReadOptions, catalogue: bool) -> Dialect | None:
    """The first line that names the most roles. A sniffer would take a title above the header for it."""
    stated = [getattr(options, f"{role}_col") for role in names.USUAL]
    given = {names.key(name) for name in stated if name and not name.isdecimal()} | ({"id"} if catalogue else set())
    usual = [*names.USUAL.values(), *(names.ATTRIBUTES.values() if catalogue else ()), dict.fromkeys(given, 0)]
    best, best_merit = None, 0
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        for delimiter in _DELIMITERS:
            cells = [names.without_type(cell.strip("'")) for cell in _cells(line.lstrip("#"), delimiter)]
            if len(cells) > _MAX_COLUMNS or (delimiter == " " and re.search("[\t,;|]", line)):
                continue
            roles = sum(bool(names.matches(cells, group)) for group in usual)
            if roles == 1 and any(map(_NUMBER_OR_TIME.fullmatch, cells)):
                continue  # a row of data with a value such as "action" or "page"
            # A title can hold a word such as "product", so one name counts only on a line as wide as the next.
            below = next((_cells(other, delimiter) for other in lines[number + 1 :] if other.strip()), cells)
            merit = 2 * min(roles, 2) + (len(below) == len(cells) > 1) if roles else 0
            if merit > best_merit and (roles > 1 or number == 0 or merit == 3) and (len(cells) > 1 or number == 0):
                best, best_merit = Dialect(tuple(cells), delimiter, number + 1), merit
        if best_merit == 5:
            break
    return best


def _dialect(file: TextFile, options: ReadOptions, catalogue: bool) -> Dialect:
    lines = file.head.split("\n")[:_SAMPLE_LINES]
    dialect = _find_header(lines, options, catalogue)
    if dialect is None or (len(dialect.columns) == 1 and not catalogue and not _is_list(dialect.columns[0])):
        dialect = _without_known_header(lines, "events" if catalogue else options.rows, options.item_col)
    elif len(dialect.columns) == 1:
        dialect = dialect._replace(delimiter="\x1f")
    if len(dialect.columns) > _MAX_COLUMNS:
        raise NextItemError(f"{file.name} has over {_MAX_COLUMNS:,} columns. Export only those that are needed.")
    if dialect.quote and dialect.has_header and options.max_bad_rows < 1:
        _check_width(file, lines[dialect.skip :], dialect)
    return _with_quoting(file, dialect) if dialect.quote else dialect


def _check_width(file: TextFile, lines: list[str], dialect: Dialect) -> None:
    """Spares the user the wait for millions of rejects."""
    width = len(dialect.columns)
    rows = [_cells(line, dialect.delimiter) for line in lines if line and not re.search("[\"']", line)]
    if len(rows) > 0.9 * _SAMPLE_LINES and all(len(row) < width or any(row[width:]) for row in rows):
        raise NextItemError(
            f"The header of {file.name} has {width} names, but line {dialect.skip + 1} and those after it have "
            f"{len(rows[0])} fields, so they are malformed. Give each column a name."
        )


def _is_list(column: str) -> bool:
    return bool(names.matches([column], names.ITEM_LIST))


def _with_quoting(file: TextFile, dialect: Dialect) -> Dialect:
    """Whichever way of quoting gives the most rows of the right width. The standard one wins a draw."""
    standard, escaped, single, bare = (
        dialect._replace(quote=quote, escape=escape) for quote, escape in ('""', '"\\', "''", ("", ""))
    )
    lines = file.head.split("\n")
    if dialect.skip and lines[dialect.skip - 1].startswith("'"):
        return single
    if len(dialect.delimiter) > 1:
        return bare
    quoted = file.first_quotes()
    lines = lines[dialect.skip :] + ([] if '"' in file.head else quoted.split("\n"))

    def whole_rows(way: Dialect) -> int:
        quoting: dict[str, Any] = {"quotechar": way.quote} if way.quote else {"quoting": csv.QUOTE_NONE}
        escape = way.escape if way.escape != way.quote else None
        reader = csv.reader(lines, delimiter=way.delimiter, escapechar=escape, strict=True, **quoting)
        good = 0
        while True:
            try:
                first = reader.line_num
                cells = next(reader)
                good += (reader.line_num - first) * (len(cells) == len(way.columns))
            except csv.Error:
                continue
            except StopIteration:
                return good

    ways = [standard, escaped]
    if re.search(f"(?m)(^|{re.escape(dialect.delimiter)})'", file.head):
        ways.append(single)
    if dialect.delimiter == "\t":
        # Only tab-separated files are commonly written with no quoting, which shows in a quote that is inside a field.
        ways.insert(0 if re.search(r'(?m)(^|\t)[^"\t\n]+"', quoted) else len(ways), bare)
    return max(ways, key=whole_rows) if quoted or single in ways else standard


def _without_known_header(lines: list[str], layout: str, item_col: str | None) -> Dialect:
    skip = next((number for number, line in enumerate(lines) if line.strip() and not line.startswith("#")), 0)
    filled = [line for line in lines[skip:] if line.strip()] or [""]
    delimiter = max(_DELIMITERS[:-1], key=lambda delimiter: sum(delimiter in line for line in filled))
    delimiter = delimiter if any(delimiter in line for line in filled) else " "
    first, *rest = rows = [_cells(line.strip(" "), delimiter) for line in filled]
    width, count = Counter(map(len, rows)).most_common(1)[0]
    timed = any(
        times.look_like_times([row[place] for row in rows if len(row) > place], numbers_too=count > 0.9 * len(rows))
        for place in range(min(width, 50))
    )
    ragged = count < 0.9 * len(rows) or (delimiter == " " and count < len(rows))
    # A spreadsheet pads short lists with empty cells, which then all lie at the end.
    lengths = {sum(map(bool, row)) for row in rows}
    ragged |= len(lengths) > 2 and all(all(row[: sum(map(bool, row))]) for row in rows)
    numbered = re.fullmatch(r"(column)?\d+", item_col or "")
    if layout == "sessions" or (layout == "auto" and ragged and not timed and not numbered):
        return Dialect(("items",), "\x1f", skip, quote="", escape="")
    values = {cell for row in rest for cell in row}
    if any(cell in values or _NUMBER_OR_TIME.fullmatch(cell) for cell in first if cell) or all(
        re.search(r"\d", cell) for cell in first
    ):
        return Dialect(tuple(f"column{place + 1}" for place in range(width)), delimiter, skip, has_header=False)
    return Dialect(tuple(first), delimiter, skip + 1)


def _cells(line: str, delimiter: str) -> list[str]:
    line = line[:100_000].replace("\0", "")
    cells = line.split(delimiter) if len(delimiter) > 1 else next(csv.reader([line], delimiter=delimiter), [])
    return [cell.strip().strip('"') for cell in cells]


def _distinct(columns: tuple[str, ...]) -> list[str]:
    """DuckDB needs names that are not empty, and that differ in more than case."""
    distinct: dict[str, str] = {}
    for place, column in enumerate(columns):
        name = column or f"column{place + 1}"
        while name.lower() in distinct:
            name += "_"  # which leaves its key, so that the user is asked which one is meant
        distinct[name.lower()] = name
    return list(distinct.values())


def _malformed(work: Workspace, files: list[TextFile], rejects: str, query: str, skip: int) -> list[Malformed]:
    found = work.rows(
        f"SELECT file_id, line, min(error_type::VARCHAR), any_value(regexp_full_match(csv_line, '{_NO_ROW}')) "
        f"FROM {rejects} WHERE scan_id = (SELECT max(scan_id) FROM {rejects}) GROUP BY ALL ORDER BY ALL"
    )
    malformed = [
        Malformed(f"{files[file].name}, line {line:,}", _PROBLEMS.get(problem, problem.lower()))
        for file, line, problem, blank in found
        if not blank
    ]
    # An unclosed quote takes the lines after it along, as a single reject.
    greedy = next((place for place, bad in enumerate(malformed) if not bad.problem.endswith("fields")), None)
    if greedy is not None:
        in_rows = r"coalesce(sum(1 + len(regexp_extract_all(concat(*COLUMNS(*)), '\n[^\r\n]'))), 0)"
        swallowed = sum(_filled_lines(file, skip) for file in files) - work.rows(f"SELECT {in_rows} {query}")[0][0]
        malformed[greedy] = malformed[greedy]._replace(lines=1 + max(swallowed - len(found), 0))
    return malformed


def _filled_lines(file: TextFile, skip: int) -> int:
    with file.path.open("rb") as lines:
        return sum(line not in (b"\n", b"\r\n") for line in islice(lines, skip, None))
