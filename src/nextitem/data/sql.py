"""The DuckDB connection that reads a log, and the quoting that keeps users' text out of its statements."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from nextitem.core.threads import thread_count

NO_EXTENSIONS: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


@dataclass(frozen=True)
class Workspace:
    connection: duckdb.DuckDBPyConnection
    folder: Path

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(statement).fetchall()

    def new_file(self) -> Path:
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            return Path(file.name)


@contextmanager
def workspace() -> Iterator[Workspace]:
    """A connection and a private folder, which both go when the block ends."""
    with tempfile.TemporaryDirectory(prefix="nextitem-") as folder:
        config: dict[str, Any] = NO_EXTENSIONS | {"threads": thread_count(), "temp_directory": folder}
        with duckdb.connect(config=config) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield Workspace(connection, Path(folder))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def as_text(name: str, type_: str) -> str:
    """A column as text, in which the float 17850.0 is `17850`."""
    column = identifier(name)
    if type_ == "VARCHAR":
        return column
    if type_ == "BLOB":
        return f"coalesce(try(decode({column})), hex({column}))"
    if type_.startswith(("FLOAT", "DOUBLE", "DECIMAL")):
        return (
            f"CASE WHEN isnan({column}) THEN NULL WHEN {column} = floor({column}) AND abs({column}) < 1e38 "
            f"THEN {column}::HUGEINT::VARCHAR ELSE {column}::VARCHAR END"
        )
    return f"{column}::VARCHAR"


def as_number(text: str) -> str:
    """Text as a number, be it 1234.5, 1234,5 or 1,234.5, with or without a currency sign. Anything else is NULL."""
    narrow = f"translate({text}, '−０１２３４５６７８９．', '-0123456789.')"
    bare = rf"regexp_replace({narrow}, '[\p{{Sc}}\p{{Z}}]', '', 'g')"
    ungrouped = rf"regexp_replace({bare}, '^(-?[1-9]\d?\d?)(?:,(\d{{3}})(\.\d*)?|\.(\d{{3}})(,\d*))$', '\1\2\3\4\5')"
    point = f"replace({ungrouped}, ',', '.')"
    return f"coalesce(try_cast({text} AS DOUBLE), try_cast({point} AS DOUBLE))"
