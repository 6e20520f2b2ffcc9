"""What every source becomes: a query with flat columns."""

import glob
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nextitem.core.errors import NextItemError, unknown_name
from nextitem.data import names
from nextitem.data.sql import Workspace, as_text, literal

_SAMPLE_ROWS = 1000


class Malformed(NamedTuple):
    """Lines of a file that gave no row."""

    where: str
    problem: str
    lines: int = 1


@dataclass(frozen=True, eq=False)
class Table:
    work: Workspace
    query: str
    types: dict[str, str]  # DuckDB's type of each column
    has_header: bool = True
    malformed: Callable[[], list[Malformed]] = list  # to be called once the query has run to its end

    @classmethod
    def of(cls, work: Workspace, query: str, malformed: Callable[[], list[Malformed]] = list) -> Table:
        relation = work.connection.sql(query)
        return cls(work, query, dict(zip(relation.columns, map(str, relation.types), strict=True)), True, malformed)

    def text(self, column: str) -> str:
        """The SQL of a column as text."""
        return as_text(column, self.types[column])

    def is_empty(self, column: str) -> bool:
        return not self.work.rows(f"SELECT 1 FROM ({self.query}) WHERE trim({self.text(column)}) <> '' LIMIT 1")

    def sample(self, columns: list[str]) -> dict[str, list[str]]:
        """The values in the first rows of these columns, without the empty ones."""
        rows = self.work.rows(f"SELECT {', '.join(map(self.text, columns))} FROM ({self.query}) LIMIT {_SAMPLE_ROWS}")
        return {
            column: [value for row in rows if (value := (row[place] or "").strip())]
            for place, column in enumerate(columns)
        }


def path_list(paths: list[Path]) -> str:
    """SQL for exactly these local files, whatever their names hold."""
    return f"[{', '.join(literal(glob.escape(str(path.absolute()))) for path in paths)}]"


def choose_table(tables: dict[str, list[str]], wanted: str | None, catalogue: bool) -> str:
    """The table or sheet that was asked for, or else the only one with the columns of a log or of a catalogue."""
    if not tables:
        raise NextItemError("The source is empty: it holds no table. Give one with a row for each event.")
    if wanted is not None:
        if wanted not in tables:
            raise unknown_name("table", wanted, tables)
        return wanted
    roles = {name: names.roles_among(columns) for name, columns in tables.items()}
    fitting = [
        name for name, has in roles.items() if "item" in has and bool(has & {"session", "user", "visitor"}) != catalogue
    ]
    if len(candidates := fitting or list(tables)) > 1:
        remedy = "Save it as a file of its own." if catalogue else "Choose one with --table."
        raise NextItemError(f"The table to read could be {' or '.join(map(repr, candidates[:20]))}. {remedy}")
    return candidates[0]
