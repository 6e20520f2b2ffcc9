"""Columns of text as integer codes, so that each distinct value is cleaned, and held in memory, once."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextitem.core import mapped
from nextitem.core.arrow import from_numpy, to_numpy
from nextitem.core.ordering import counts_of
from nextitem.core.vocabulary import UNKNOWN, folded

# `NA` may well be an item, but it is never a person.
_NO_ITEM = r"|\\N|\(not set\)"
NO_VALUE = rf"(?i){_NO_ITEM}|na|#?n/a|nan|null|none|nil|undefined|<na>|-"
_ENOUGH_NUMBERS = 20
_BATCHES_A_MERGE = 96
_POOL = pa.system_memory_pool()  # Arrow's own holds on to what is freed, which adds a quarter to the peak


class Texts(NamedTuple):
    codes: np.ndarray  # [rows] int32, UNKNOWN where the value is missing
    values: pa.Array

    def decode(self, codes: np.ndarray) -> list[str]:
        return self.values.take(from_numpy(codes)).to_pylist()

    def isin(self, wanted: Collection[str]) -> np.ndarray:
        found = np.array([value in wanted for value in self.values.to_pylist()] + [False])
        return self._rows_with(found)

    def matching(self, pattern: str) -> np.ndarray:
        return self._rows_with(np.append(_matching(self.values, pattern, null=False), False))

    def _rows_with(self, values: np.ndarray) -> np.ndarray:
        return mapped.take(values, self.codes) if values.any() else np.zeros(len(self.codes), bool)

    def alphabetical(self) -> np.ndarray:
        """[values] the place of each value in the alphabet."""
        return to_numpy(pc.rank(self.values))

    def folded(self) -> Texts:
        """Values that differ only in case become one, in its most frequent spelling."""
        keys = [value and folded(value) for value in self.values.to_pylist()]
        if len(set(keys)) == len(keys):
            return self
        counts, code_of = counts_of(self.codes, len(keys)), np.full(len(keys) + 1, UNKNOWN, np.int32)
        usual: dict[str, int] = {}
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
            code_of[code] = usual.setdefault(keys[code], code)
        return Texts(mapped.take(code_of, self.codes), self.values)

    def joined(self, other: Texts) -> tuple[Texts, Texts]:
        """Both columns over one list of values."""
        merged = pa.concat_arrays([self.values, other.values]).dictionary_encode(null_encoding="encode")
        code_of = np.append(to_numpy(merged.indices), np.int32(UNKNOWN))
        theirs = code_of[len(self.values) :]
        ours, theirs = mapped.take(code_of, self.codes), mapped.take(theirs, other.codes)
        return Texts(ours, merged.dictionary), Texts(theirs, merged.dictionary)


def _encoded(batch: pa.Array) -> pa.DictionaryArray:
    return pc.dictionary_encode(batch, null_encoding="encode", memory_pool=_POOL)


class Column:
    """Gathers batches of text. Their values are merged now and then, so that a long log holds each only a few times."""

    def __init__(self) -> None:
        self._batches: list[pa.DictionaryArray] = []
        self._values: list[pa.Array] = []
        self._codes = mapped.Spool()  # into the values, laid end to end

    def add(self, batch: pa.Array) -> None:
        self._batches.append(_encoded(batch))  # alone, in a table that fits the cache
        if len(self._batches) == _BATCHES_A_MERGE:
            self._merge_batches()

    def texts(self, are_items: bool) -> Texts:
        """With the values trimmed and the missing ones marked."""
        if self._batches:
            self._merge_batches()
        if not self._values:
            return Texts(np.empty(0, np.int32), pa.nulls(0, pa.string()))
        values, code_of = self._values[0], np.arange(len(self._values[0]), dtype=np.int32)
        if len(self._values) > 1:
            values, code_of = _merged(self._values)
        self._values = []
        values, absent = _cleaned(values, are_items)
        codes, code_of = self._codes.whole(), np.where(absent[code_of], np.int32(UNKNOWN), code_of)
        for block in mapped.blocks(len(codes)):
            codes[block] = code_of.take(codes[block])
        return Texts(codes, values)

    def _merge_batches(self) -> None:
        batches, self._batches = self._batches, []
        spellings = (batch.dictionary.cast(pa.large_string(), memory_pool=_POOL) for batch in batches)
        values, code_of = _merged([pc.utf8_trim_whitespace(each, memory_pool=_POOL) for each in spellings])
        code_of = code_of + np.int32(sum(map(len, self._values)))
        self._values.append(values)
        for batch in batches:
            self._codes.add(code_of.take(to_numpy(batch.indices)))
            code_of = code_of[len(batch.dictionary) :]


def _merged(lists: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """The distinct values, and the place among them of each value of `lists`."""
    merged = _encoded(pa.concat_arrays(lists, _POOL))
    return merged.dictionary, to_numpy(merged.indices)


def _cleaned(values: pa.Array, are_items: bool) -> tuple[pa.Array, np.ndarray]:
    """The values, and which of them stand for none."""
    absent = _matching(values, NO_VALUE, null=True)
    if are_items:
        # Among ids that are otherwise all numbers, `NULL` is what the export wrote for no item.
        numbers = len(values) > _ENOUGH_NUMBERS and _all_match(values, absent, r"\d+(\.0)?")
        absent = absent & ~_matching(values, "NA", null=False) if numbers else _matching(values, _NO_ITEM, null=True)
    # A library that holds ids as floats, to make room for missing ones, writes every one of them with `.0`.
    if _all_match(values, absent, r"-?\d+\.0"):
        values = pc.replace_substring_regex(values, r"\.0$", "")
    return values, absent


def _all_match(values: pa.Array, absent: np.ndarray, pattern: str) -> bool:
    return all((absent[:count] | _matching(values[:count], pattern, null=True)).all() for count in (10, None))


def _matching(values: pa.Array, pattern: str, null: bool) -> np.ndarray:
    found = pc.match_substring_regex(values, f"^(?:{pattern})$")
    found = pc.or_kleene(found, values.is_null()) if null else pc.and_kleene(found, values.is_valid())
    return to_numpy(found.cast(pa.uint8())).view(bool)
