"""Results as text tables, data frames and files."""

import html
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path, check_writable

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> str:
    """Plain columns. `align` has a `<` or `>` for each."""
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, align, widths, strict=True)).rstrip()
        for line in lines
    )


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]], notes: Iterable[str] = ()) -> str:
    """For Jupyter. Cells stay text, and the classes stop it from reading a price in dollars as a formula."""

    def tags(tag: str, texts: Iterable[object]) -> str:
        return "".join(f"<{tag}>{html.escape(printable(str(text)))}</{tag}>" for text in texts)

    body = "".join(f"<tr>{tags('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{tags('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{tags("p", notes)}</div>'


class Tabulated(ABC):
    """A result that shows as one table with notes under it, in a terminal and in a notebook."""

    @abstractmethod
    def _table(self) -> tuple[list[str], list[list[str]]]: ...

    @abstractmethod
    def _notes(self) -> list[str]: ...

    def __repr__(self) -> str:
        header, rows = self._table()
        return "\n".join([text_table(header, rows, "<" + ">" * (len(header) - 1)), "", *self._notes()])

    def _repr_html_(self) -> str:
        return html_table(*self._table(), self._notes())


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def data_frame(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    try:
        import pandas as pd
    except ImportError:
        raise NextItemError("to_frame() needs pandas. Run `pip install pandas`, or use to_dict().") from None
    return pd.DataFrame(rows, columns=columns)


def check_table_path(path: str | os.PathLike[str], inputs: Iterable[str | None] = ()) -> None:
    check_writable(path, inputs)
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise NextItemError(f"Cannot tell which format {path} should have. End its name in .csv or .parquet.")


def write_table(batches: "pa.RecordBatchReader", path: str | os.PathLike[str]) -> int:
    """Streams rows to CSV or Parquet by extension, atomically, and counts them. Ids keep their exact spelling."""
    from pyarrow import csv, parquet

    check_table_path(path)
    writer_class = csv.CSVWriter if Path(path).suffix.lower() == ".csv" else parquet.ParquetWriter
    rows = 0
    with atomic_path(path) as temporary, writer_class(str(temporary), batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            rows += len(batch)
    return rows
