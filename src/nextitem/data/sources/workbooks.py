"""Spreadsheets. A sheet is written out as CSV, so that titles above the header and empty rows are treated alike."""

from pathlib import Path

import pyarrow as pa

from nextitem.core.errors import NextItemError
from nextitem.data.options import ReadOptions
from nextitem.data.sources import delimited, text
from nextitem.data.sources.table import Table, choose_table
from nextitem.data.sql import Workspace


def open_workbook(work: Workspace, path: Path, name: str, options: ReadOptions, catalogue: bool) -> Table:
    import fastexcel
    from pyarrow import csv

    tables: dict[str, Table] = {}
    try:
        book = fastexcel.read_excel(path.read_bytes())
        for sheet in [options.table] if options.table in book.sheet_names else book.sheet_names:
            cells = pa.record_batch(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string"))
            csv.write_csv(cells, copy := work.new_file(), csv.WriteOptions(include_header=False))
            if file := text.plain(work, copy, f"{name}, sheet {sheet}", "utf_8"):
                tables[sheet] = delimited.open_delimited(work, [file], options, catalogue)[0]
    except fastexcel.FastExcelError as error:
        problem = str(error).partition("\n")[0]
        raise NextItemError(f"Cannot read the workbook {name}: {problem}. Save it again, or as CSV.") from None
    columns = {sheet: list(table.types) for sheet, table in tables.items()}
    return tables[choose_table(columns, options.table, catalogue)]
