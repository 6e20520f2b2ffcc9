"""A table or a query in SQLite, DuckDB or PostgreSQL. Each is opened read-only, and copied out once."""

import csv
import re
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import duckdb

from nextitem.core.errors import NextItemError
from nextitem.core.threads import thread_count
from nextitem.data.options import ReadOptions
from nextitem.data.sources.delimited import Dialect, open_dialect
from nextitem.data.sources.table import Table, choose_table, path_list
from nextitem.data.sources.text import TextFile
from nextitem.data.sql import NO_EXTENSIONS, Workspace, identifier

_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://")
# The first is greedy, since people leave `@` and `/` in passwords unescaped.
_PASSWORDS = (re.compile(r"(?s)(://[^:/]*:)(.*)(?=@)"), re.compile(r"(?i)(password\s*=\s*)('[^']*'|[^&\s]*)"))
_COLUMNS = (
    "SELECT table_schema, table_name, column_name FROM information_schema.columns "
    "WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1, 2, ordinal_position"
)


def is_postgres(address: str) -> bool:
    return bool(_POSTGRES.match(address))


def without_password(address: str) -> str:
    for pattern in _PASSWORDS:
        address = pattern.sub(r"\1***", address)
    return address


def open_sqlite(work: Workspace, path: Path, options: ReadOptions, catalogue: bool) -> Table:
    import sqlite3

    listing = "SELECT 'main', m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("PRAGMA query_only = true")
            cursor = connection.execute(
                options.query or _whole(connection.execute(listing).fetchall(), options, catalogue)
            )
            columns = [column[0] for column in cursor.description or ()]
            with (copy := work.new_file()).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows(cursor)
    except sqlite3.Error as error:
        raise NextItemError(f"Cannot read {path}: {error}. Check --table or --query.") from None
    return _copied(work, copy, str(path), columns, "\r\n")


def open_duckdb(work: Workspace, path: Path, options: ReadOptions, catalogue: bool) -> Table:
    from pyarrow import parquet

    # The file's views are someone's SQL, which must not reach other files.
    config = NO_EXTENSIONS | {"threads": thread_count(), "enable_external_access": False}
    with duckdb.connect(path, read_only=True, config=config) as connection:
        query = options.query or _whole(connection.execute(_COLUMNS).fetchall(), options, catalogue)
        batches = connection.sql(f"FROM ({_bare(query)})").to_arrow_reader()
        with parquet.ParquetWriter(copy := work.new_file(), batches.schema, compression="none") as writer:
            for batch in batches:
                writer.write_batch(batch)
    return Table.of(work, f"FROM read_parquet({path_list([copy])})")


def open_postgres(work: Workspace, address: str, options: ReadOptions, catalogue: bool) -> Table:
    name = without_password(address)
    try:
        import psycopg
    except ImportError:
        raise NextItemError("Reading PostgreSQL needs an extra: pip install '.[postgres]'.") from None
    secrets = [match[2] for pattern in _PASSWORDS for match in pattern.finditer(address) if match[2]]
    if any(re.search("[@/]", secret) for secret in secrets[:1]) and _PASSWORDS[0].search(address):
        raise NextItemError(f"The password in {name} must have @ written as %40 and / as %2F, or be in PGPASSWORD.")
    try:
        with psycopg.connect(_POSTGRES.sub("postgresql://", address), connect_timeout=10) as connection:
            connection.read_only = True
            connection.execute("SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET client_encoding = 'UTF8'")
            query = options.query or _whole(connection.execute(_COLUMNS).fetchall(), options, catalogue)
            query = _bare(query)
            cursor = connection.execute(f"SELECT * FROM ({query}) AS log LIMIT 0", prepare=True)
            columns = [column.name for column in cursor.description or ()]
            with (
                cursor.copy(f"COPY ({query}) TO STDOUT (FORMAT csv)") as rows,
                (copy := work.new_file()).open("wb") as file,
            ):
                file.writelines(rows)
    except psycopg.Error as error:
        problem = str(error).strip().partition("\n")[0]
        for secret in secrets:
            problem = problem.replace(secret, "***").replace(unquote(secret), "***")
        raise NextItemError(f"Cannot read {name}: {problem}. Check the address, and --table or --query.") from None
    return _copied(work, copy, name, columns, "\n")


def _whole(columns: list[tuple[str, str, str]], options: ReadOptions, catalogue: bool) -> str:
    """The query for all of the table that is meant, given each column's schema, table and name."""
    tables: dict[str, list[str]] = {}
    quoted = {}
    for schema, table, column in columns:
        name = table if schema in ("main", "public") and options.table != f"{schema}.{table}" else f"{schema}.{table}"
        tables.setdefault(name, []).append(column)
        quoted[name] = f"{identifier(schema)}.{identifier(table)}"
    return f"SELECT * FROM {quoted[choose_table(tables, options.table, catalogue)]}"


def _bare(query: str) -> str:
    """The query, fit to stand in brackets even if it ends with a semicolon or a comment."""
    return query.strip().rstrip(";") + "\n"


def _copied(work: Workspace, copy: Path, name: str, columns: list[str], line_end: str) -> Table:
    if not columns:
        raise NextItemError(f"The query on {name} gives no columns. Give a SELECT statement.")
    return open_dialect(work, [TextFile(copy, name, "")], Dialect(tuple(columns), skip=0, line_end=line_end))
