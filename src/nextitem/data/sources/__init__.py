"""Every kind of source, opened as a flat table."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from nextitem.core.errors import NextItemError
from nextitem.data.options import ReadOptions
from nextitem.data.sources import databases, files, frames, nesting
from nextitem.data.sources.table import Table
from nextitem.data.sql import workspace


@contextmanager
def open_table(source: Any, options: ReadOptions, catalogue: bool = False) -> Iterator[Table]:
    """The source as a table. DuckDB reads lazily, so its complaints within the block are explained too."""
    address = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    name = databases.without_password(address) if address is not None else "the catalogue" if catalogue else "the log"
    try:
        with workspace() as work:
            if address is not None and databases.is_postgres(address):
                table = databases.open_postgres(work, address, options, catalogue)
            elif address is not None:
                table = files.open_files(work, [address], options, catalogue)
            elif isinstance(source, list | tuple) and all(isinstance(path, str | os.PathLike) for path in source):
                table = files.open_files(work, list(map(os.fspath, source)), options, catalogue)
            else:
                table = frames.open_frame(work, source)
            table = nesting.flattened(table)
            yield table if catalogue else nesting.one_event_a_row(table, options)
    except (duckdb.Error, OSError) as error:
        problem = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:300]
        raise NextItemError(f"Cannot read {name}: {problem.rstrip('.')}. Check the source and the options.") from None
