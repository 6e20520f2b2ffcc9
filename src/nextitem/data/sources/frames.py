"""Data frames and Arrow tables."""

from typing import Any

import pyarrow as pa

from nextitem.core.errors import NextItemError
from nextitem.data.sources.table import Table
from nextitem.data.sql import Workspace


def open_frame(work: Workspace, frame: Any) -> Table:
    library = type(frame).__module__.partition(".")[0]
    if library == "pandas" and frame.ndim == 2:
        # DuckDB's own scan of pandas, unlike Arrow, takes a column that mixes numbers and text.
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = (frame.reset_index(levels) if levels else frame).rename(columns=str)
    else:
        if library == "polars" and hasattr(frame, "collect"):
            frame = frame.collect()
        try:
            frame = pa.table(frame)  # a stream could be read only once
        except (TypeError, ValueError, AttributeError):
            raise NextItemError(
                f"Cannot read a {type(frame).__name__}. Give a path, or a pandas, Polars or Arrow table."
            ) from None
    work.connection.register("frame", frame)
    return Table.of(work, "FROM frame")
