"""Finds the files that a path stands for, and hands each kind to its reader."""

import glob
import re
import shutil
import sys
import zipfile
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path

from nextitem.core.errors import NextItemError
from nextitem.data.options import ReadOptions
from nextitem.data.sources import databases, delimited, json_lines, text, workbooks
from nextitem.data.sources.table import Table, path_list
from nextitem.data.sql import Workspace

_DATA_FILE = re.compile(
    r"(?i)(?!readme|license)[^._~].*\.(csv|tsv|txt|dat|inter|parquet|pq|jsonl?|ndjson|xlsx)(\.(gz|bz2|xz|zst|zip))?"
)


def open_files(work: Workspace, patterns: list[str], options: ReadOptions, catalogue: bool) -> Table:
    """Several files are read as one table, in the order of their names."""
    if not patterns:
        raise NextItemError("The list of files is empty. Give at least one.")
    files = [(_unpacked(work, path), str(path)) for pattern in patterns for path in _find(pattern)]
    tables = []
    for kind, group in groupby(files, key=lambda file: _kind(file[0])):
        named = dict(group)
        if options.query and kind not in ("sqlite", "duckdb"):
            raise NextItemError("--query is for databases. Choose the rows of a file with --filter.")
        if kind == "parquet":
            tables.append(Table.of(work, f"FROM read_parquet({path_list(list(named))}, union_by_name = true)"))
        elif kind == "sqlite":
            tables += [databases.open_sqlite(work, path, options, catalogue) for path in named]
        elif kind == "duckdb":
            tables += [databases.open_duckdb(work, path, options, catalogue) for path in named]
        elif kind == "workbook":
            tables += [workbooks.open_workbook(work, path, name, options, catalogue) for path, name in named.items()]
        elif texts := [
            file for path, name in named.items() if (file := text.plain(work, path, name, options.encoding))
        ]:
            for is_json, alike in groupby(texts, key=json_lines.is_json):
                if is_json:
                    tables.append(json_lines.open_json(work, list(alike)))
                else:
                    tables += delimited.open_delimited(work, list(alike), options, catalogue)
    if not tables:
        raise NextItemError(f"{patterns[0]} is empty. Give a file with a header and rows.")
    if len(tables) == 1:
        return tables[0]
    union = " UNION ALL BY NAME ".join(f"({table.query})" for table in tables)
    joined = Table.of(work, union, lambda: [bad for table in tables for bad in table.malformed()])
    return Table(work, union, joined.types, any(table.has_header for table in tables), joined.malformed)


def _find(pattern: str) -> list[Path]:
    if pattern == "-":
        return [Path(pattern)]
    pattern = re.sub(r"^(sqlite|duckdb):///", "", pattern)
    if re.match(r"[\w+]+://", pattern):
        scheme = pattern.partition(":")[0]
        raise NextItemError(f"Cannot read {scheme}:// addresses. Save the log as a file, or give a postgresql:// one.")
    path = Path(pattern).expanduser()
    if path.is_dir():
        inside = (file for file in path.rglob("*") if _DATA_FILE.fullmatch(file.name) and file.is_file())
        found = [file for file in inside if not any(part[0] in "._" for part in file.relative_to(path).parts)]
        if not found:
            raise NextItemError(f"The folder {pattern} holds no CSV, Parquet, JSON or xlsx file. Name the files.")
    elif path.exists():
        return [path]
    elif not (found := [Path(name) for name in glob.glob(str(path), recursive=True) if Path(name).is_file()]):
        raise NextItemError(f"There is no file {databases.without_password(pattern)}. Check the path.")
    # `part-2` comes before `part-10`.
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _unpacked(work: Workspace, path: Path) -> Path:
    """A file that can be read more than once, and is not compressed."""
    name = str(path)
    if name == "-" or not path.is_file():
        stream, path = nullcontext(sys.stdin.buffer) if name == "-" else path.open("rb"), work.new_file()
        with stream as source, path.open("wb") as sink:
            shutil.copyfileobj(source, sink)
    return path if _kind(path) == "workbook" else text.decompressed(work, path, name)


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(16)
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"SQLite format 3"):
        return "sqlite"
    if head[8:12] == b"DUCK" and b"\0" in head:
        return "duckdb"
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        return "workbook"
    if head.startswith(b"PK\3\4") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
                return "workbook"
    return "text"
