"""Items' titles and attributes, from a log's own columns or from a catalogue file."""

from typing import Any, NamedTuple

import numpy as np

from nextitem.core.catalogue import Catalogue
from nextitem.core.errors import NextItemError
from nextitem.core.vocabulary import UNKNOWN, Vocabulary
from nextitem.data import names
from nextitem.data.columns import attribute_columns, listing
from nextitem.data.events import check_malformed, ignored_items, scan
from nextitem.data.options import ReadOptions
from nextitem.data.ordering import by_first_appearance, changes
from nextitem.data.sources import open_table
from nextitem.data.sources.table import Table
from nextitem.data.texts import Texts
from nextitem.data.values import typed


class CatalogueFile(NamedTuple):
    """Every item of a catalogue, whether or not it has events."""

    items: Vocabulary
    catalogue: Catalogue
    messages: tuple[str, ...] = ()

    def over(self, items: Vocabulary, fallback: Catalogue) -> Catalogue:
        """The attributes of `items`, with those of `fallback` where this file has none."""
        rows = self.items.encode(items.ids).tolist()
        columns = dict(fallback.columns)
        for name, values in self.catalogue.columns.items():
            others = columns.get(name, [None] * len(rows))
            columns[name] = [
                other if row == UNKNOWN or values[row] is None else values[row]
                for row, other in zip(rows, others, strict=True)
            ]
        return Catalogue(columns)


def read_catalogue(source: Any, item_col: str | None = None, **options: Any) -> CatalogueFile:
    """A table with a row for each item. Its usual columns become title, category, brand and price.

    The ids are in the column `item_col` if there is one, or else in one with a usual name.
    """
    settings = ReadOptions.parse(options)
    with open_table(source, settings, catalogue=True) as table:
        id_column = _id_column(table, item_col)
        others = [column for column in table.types if column != id_column]
        usual = attribute_columns(others)
        wanted = usual | {column: column for column in others if column not in (*usual.values(), *usual, "item")}
        texts, _ = scan(
            table, {name: table.text(column) for name, column in (wanted | {"item": id_column}).items()}, {}
        )
        ids = texts.pop("item")
        messages = check_malformed(table.malformed(), len(ids.codes), settings)
    unwanted = ids.isin(ignored_items(settings))
    unwanted[-1:] |= ids.matching("(?i)(grand )?totals?:?")[-1:]  # a spreadsheet's last row
    codes, old = by_first_appearance(np.where(unwanted, UNKNOWN, ids.codes))
    if not len(old):
        raise NextItemError("The catalogue is empty. Give a file with a row for each item.")
    if without_id := int((ids.codes == UNKNOWN).sum()):
        messages.append(f"{without_id:,} rows of the catalogue have no item id and were left out.")
    return CatalogueFile(Vocabulary(ids.decode(old)), most_frequent(codes, len(old), texts), tuple(messages))


def most_frequent(items: np.ndarray, item_count: int, attributes: dict[str, Texts]) -> Catalogue:
    """Each item's most frequent value of each attribute. Of equally frequent ones, the first in the alphabet wins."""
    columns = {}
    for name, texts in attributes.items():
        present = (texts.codes != UNKNOWN) & (items != UNKNOWN)
        if not present.any():
            continue
        width = len(texts.values)
        pairs, counts = np.unique(items[present].astype(np.int64) * width + texts.codes[present], return_counts=True)
        item_of, value_of = np.divmod(pairs, width)
        order = np.lexsort((texts.alphabetical()[value_of], -counts, item_of))
        best = order[changes(item_of[order])]
        values = np.full(item_count, None, object)
        values[item_of[best]] = typed(name, texts.decode(value_of[best]))
        columns[name] = values.tolist()
    return Catalogue(columns)


def _id_column(table: Table, item_col: str | None) -> str:
    if item_col and not item_col.isdecimal() and (same := names.spelled(item_col, table.types)):
        return same
    titles = attribute_columns(list(table.types)).values()
    candidates = [column for column in table.types if column not in titles]
    groups = names.matches(candidates, names.USUAL["item"] | {"id": 1})
    if not groups or len(groups[0]) > 1:
        raise NextItemError(
            f"Cannot tell which column of the catalogue holds item ids. Name it as in the log. {listing(table)}"
        )
    return groups[0][0]
