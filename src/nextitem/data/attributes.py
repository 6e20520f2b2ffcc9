"""Items' titles and attributes, from a log's own columns or from a catalogue file."""

from dataclasses import replace
from typing import Any

import numpy as np

from nextitem.core import mapped
from nextitem.core.catalogue import Catalogue, Listing
from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.core.ordering import by_first_appearance, changes
from nextitem.core.vocabulary import UNKNOWN, Vocabulary
from nextitem.data import names
from nextitem.data.columns import attribute_columns, listing
from nextitem.data.events import check_malformed, scan
from nextitem.data.options import ReadOptions
from nextitem.data.sources import open_table
from nextitem.data.sources.table import Table
from nextitem.data.texts import Texts
from nextitem.data.values import typed

_ENOUGH_REPEATS = 50


def with_own_attributes(log: Log, rows: np.ndarray, attributes: dict[str, Texts]) -> Log:
    """The log with a catalogue made from its own columns. `rows` holds each event's place in them."""
    items = mapped.empty(len(rows), np.int32)
    items[rows] = log.sessions.items
    return replace(log, catalogue=most_frequent(items, len(log.ids.items), attributes))


def with_catalogue(log: Log, source: Any, item_col: str, options: ReadOptions) -> Log:
    """The log with the rows of a catalogue, which win over what its own columns say."""
    listed, messages = read_catalogue(source, item_col, options)
    missing = int((listed.items.encode(log.ids.items.ids) == UNKNOWN).sum())
    if missing == len(log.ids.items):
        raise NextItemError(
            f"The catalogue has none of the log's items: its ids look like {listed.items.ids[0]!r}, and the log's like "
            f"{log.ids.items.ids[0]!r}. Give its column of ids the name {item_col!r}, and spell them as in the log."
        )
    if missing:
        messages.append(f"{missing:,} of the log's {len(log.ids.items):,} items are not in the catalogue.")
    return replace(log.with_listing(listed.over(log.listing)), messages=(*log.messages, *messages), catalogued=True)


def read_catalogue(source: Any, item_col: str, options: ReadOptions) -> tuple[Listing, list[str]]:
    """A table with a row for each item, and messages. Its usual columns become title, category, brand and price."""
    own = ReadOptions(item_col=item_col, encoding=options.encoding, max_bad_rows=options.max_bad_rows)
    with open_table(source, own, catalogue=True) as table:
        id_column = _id_column(table, item_col)
        others = [column for column in table.types if column != id_column]
        usual = attribute_columns(others) if table.has_header else dict(zip(["title"], others, strict=False))
        wanted = usual | {column: column for column in others if column not in (*usual.values(), *usual, "item")}
        texts, _ = scan(
            table, {name: table.text(column) for name, column in (wanted | {"item": id_column}).items()}, {}
        )
        ids = texts.pop("item")
        messages = check_malformed(table.malformed(), len(ids.codes), own)
    unwanted = ids.isin({id_column, *options.ignored})
    unwanted[-1:] |= ids.matching(names.TOTAL)[-1:]
    codes, old = by_first_appearance(np.where(unwanted, UNKNOWN, ids.codes))
    if not len(old):
        raise NextItemError("The catalogue is empty. Give a file with a row for each item.")
    if without_id := int((ids.codes == UNKNOWN).sum()):
        messages.append(f"{without_id:,} rows of the catalogue have no item id and were left out.")
    return Listing(Vocabulary(ids.decode(old)), most_frequent(codes, len(old), texts)), messages


def most_frequent(items: np.ndarray, item_count: int, attributes: dict[str, Texts]) -> Catalogue:
    """Each item's most frequent value of each attribute. Of equally frequent ones, the first in the alphabet wins."""
    owners, spellings = {}, {}
    for name, texts in attributes.items():
        item_of, value_of, counts = _pair_counts(items, texts)
        if not len(counts):
            continue
        order = np.lexsort((texts.alphabetical()[value_of], -counts, item_of))
        best = order[changes(item_of[order])]
        # The title of a review, say, is the event's and not the item's: it differs from row to row.
        repeats, agreeing = counts.sum() - len(best), counts[best].sum() - len(best)
        if name == "title" and repeats >= _ENOUGH_REPEATS and agreeing < 0.2 * repeats:
            continue
        owners[name], spellings[name] = item_of[best], texts.decode(value_of[best])
    columns = {}
    for name, values in typed(spellings).items():
        column = np.full(item_count, None, object)
        column[owners[name]] = values
        columns[name] = column.tolist()
    return Catalogue(columns)


def _pair_counts(items: np.ndarray, texts: Texts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs of an item and a value, in order, and how many rows have each."""
    width = max(len(texts.values), 1)
    pairs = mapped.computed(len(items), lambda block: items[block].astype(np.int64) * width + texts.codes[block])
    if not (present := (texts.codes != UNKNOWN) & (items != UNKNOWN)).all():
        pairs = mapped.take(pairs, present)
    pairs.sort()
    firsts = np.flatnonzero(changes(pairs))
    return *np.divmod(pairs[firsts], width), np.diff(firsts, append=len(pairs))


def _id_column(table: Table, item_col: str) -> str:
    if not table.has_header:
        return next(iter(table.types))
    if same := names.spelled(item_col, table.types):
        return same
    titles = attribute_columns(list(table.types)).values()
    candidates = [column for column in table.types if column not in titles]
    groups = names.matches(candidates, names.USUAL["item"] | {"id": 1})
    if not groups or len(groups[0]) > 1:
        raise NextItemError(
            f"Cannot tell which column of the catalogue holds item ids. Name it {item_col!r}. {listing(table)}"
        )
    return groups[0][0]
