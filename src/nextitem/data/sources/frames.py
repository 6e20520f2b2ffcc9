"""Data frames, Arrow tables and Python lists."""

from typing import Any

import pyarrow as pa

from nextitem.core.errors import NextItemError
from nextitem.core.vocabulary import as_id
from nextitem.data.sources.table import Table
from nextitem.data.sql import Workspace

_NOT_IN_SQL = ("period", "interval")


def open_frame(work: Workspace, frame: Any) -> Table:
    library = type(frame).__module__.partition(".")[0]
    if library == "pandas" and frame.ndim == 2:
        # DuckDB's own scan of pandas, unlike Arrow, takes a column that mixes numbers and text.
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = (frame.reset_index(levels) if levels else frame).rename(columns=str)
        frame = frame.astype({name: str for name, type_ in frame.dtypes.items() if type_.name.startswith(_NOT_IN_SQL)})
    else:
        if library == "polars" and hasattr(frame, "collect"):
            frame = frame.collect()
        try:
            # A stream could be read only once.
            frame = _from_rows(frame) if isinstance(frame, list) else pa.table(frame)
        except TypeError, ValueError, AttributeError:
            raise NextItemError(
                f"Cannot read this {type(frame).__name__}. Give a path, a pandas, Polars or Arrow table, "
                "or a list of sessions or of dicts."
            ) from None
    work.connection.register("frame", frame)
    return Table.of(work, "FROM frame")


def _from_rows(rows: list[Any]) -> pa.Table:
    if all(isinstance(row, list | tuple) for row in rows):
        return pa.table({"items": [list(map(as_id, row)) for row in rows]})
    return pa.Table.from_struct_array(pa.array(rows))
