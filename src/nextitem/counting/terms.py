"""A catalogue as sparse vectors: words, whole values and bands of numbers, weighted by TF-IDF."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nextitem.core.catalogue import Catalogue
from nextitem.core.vocabulary import folded
from nextitem.data.values import ALWAYS_TEXT

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_FIELDS = 12
_USUAL = ("title", "category", "brand", "price")
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W_\u0e00-\u0e7f\u3040-\u9fff]+")  # some scripts have no spaces
_LIST = re.compile(r"[\s,;|>]")
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?")
_MAX_CHARACTERS = 300  # of a description, which would otherwise outweigh all else in time and memory
_PRICE_BANDS = (1.3, 2.0, 4.0)  # the ratio between each band's ends
_RANK_BANDS = (3, 8, 20)  # how many bands of equally many items


def fields_of(catalogue: Catalogue) -> list[str]:
    """The columns that can tell items apart, the usual ones first."""
    names = sorted(catalogue.columns, key=lambda name: name not in _USUAL)
    return [name for name in names if len(set(catalogue.columns[name])) > 1][:MAX_FIELDS]


def terms_of(catalogue: Catalogue, fields: Sequence[str], items: int) -> tuple["csr_array", np.ndarray]:
    """[items, terms] weights, of unit length within each field, and the field [terms] of each term.

    A term of one item alone counts towards the length and is then dropped, since it can match nothing.
    """
    # Both are slow to import, and answering queries needs neither.
    from scipy.sparse import csr_array, hstack
    from sklearn.feature_extraction.text import TfidfVectorizer

    blocks = []
    for name in fields:
        values = catalogue.columns.get(name, [])
        distinct, split = set(values) - {None}, _splitter(name, values)
        tokens: dict[object, list[str]] = {value: split(value) for value in distinct} | {None: []}
        block = csr_array((items, 0), dtype=np.float32)
        if any(tokens.values()):
            weigher = TfidfVectorizer(analyzer=tokens.__getitem__, binary=True, dtype=np.float32)
            block = csr_array(weigher.fit_transform(values))
            block = block[:, np.bincount(block.indices) > 1]
        blocks.append(block)
    widths = [block.shape[1] for block in blocks]
    return hstack(blocks, "csr"), np.arange(len(fields), dtype=np.int32).repeat(widths)


def log_prices(catalogue: Catalogue, items: int) -> np.ndarray:
    """[items] float32, NaN where there is no price above 0."""
    prices = catalogue.columns.get("price", [None] * items)
    return np.log([price if isinstance(price, int | float) and price > 0 else np.nan for price in prices], dtype="f4")


def _splitter(name: str, values: list[Any]) -> Callable[[Any], list[str]]:
    """Codes and links match only as a whole, so nothing depends on how an id is spelled."""
    present = [value for value in values if value is not None]
    if name == "price":
        return _price_bands
    if name == "title":
        return _words
    if name == "category":
        return lambda value: [*_words(value), *_whole(value)]
    if ALWAYS_TEXT.search(name):
        return _whole
    if sum(bool(_NUMBER.fullmatch(str(value))) for value in present) > 0.9 * len(present):
        numbers = np.sort([float(value) for value in present if _NUMBER.fullmatch(str(value))])
        return lambda value: _rank_bands(value, numbers)
    return _words if sum(bool(_LIST.search(str(value))) for value in present) > 0.3 * len(present) else _whole


def _whole(value: Any) -> list[str]:
    return [f"={folded(str(value))}"]


def _words(value: Any) -> list[str]:
    return _WORD.findall(folded(str(value)[:_MAX_CHARACTERS]))


def _price_bands(price: Any) -> list[str]:
    """Bands of several widths, so that the closer two prices are, the more they share."""
    if not isinstance(price, int | float) or price <= 0:
        return []
    return [f"{ratio}:{np.floor(np.log(price) / np.log(ratio) + ratio)}" for ratio in _PRICE_BANDS]


def _rank_bands(value: Any, numbers: np.ndarray) -> list[str]:
    if not _NUMBER.fullmatch(str(value)):
        return _whole(value)
    below = int(numbers.searchsorted(float(value)))
    return [f"={value}", *(f"{bands}:{below * bands // len(numbers)}" for bands in _RANK_BANDS)]
