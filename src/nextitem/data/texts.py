"""Columns of text as integer codes, so that each distinct value is cleaned, and held in memory, once."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextitem.core.vocabulary import UNKNOWN, folded

# `NA` may well be an item, but it is never a person.
_NO_ITEM = r"|\\N|\(not set\)"
NO_VALUE = rf"(?i){_NO_ITEM}|na|#?n/a|nan|null|none|nil|undefined|<na>|-"
_ENOUGH_NUMBERS = 20
_POOL = pa.system_memory_pool()  # Arrow's own holds on to what is freed, which adds a quarter to the peak


class Texts(NamedTuple):
    codes: np.ndarray  # [rows] int32, UNKNOWN where the value is missing
    values: pa.Array

    def decode(self, codes: np.ndarray) -> list[str]:
        indices = np.ascontiguousarray(codes, np.int32)
        # `pa.array` would import pandas, which takes longer than reading a small log.
        values = self.values.take(pa.Array.from_buffers(pa.int32(), len(indices), [None, pa.py_buffer(indices)]))
        return values.to_pylist()

    def isin(self, wanted: Collection[str]) -> np.ndarray:
        found = np.array([value in wanted for value in self.values.to_pylist()] + [False])
        return self._rows_with(found)

    def matching(self, pattern: str) -> np.ndarray:
        return self._rows_with(np.append(_matching(self.values, pattern, null=False), False))

    def _rows_with(self, values: np.ndarray) -> np.ndarray:
        return values[self.codes] if values.any() else np.zeros(len(self.codes), bool)

    def alphabetical(self) -> np.ndarray:
        """[values] the place of each value in the alphabet."""
        return to_numpy(pc.rank(self.values))

    def folded(self) -> "Texts":
        """Values that differ only in case become one, in its most frequent spelling."""
        keys = [value and folded(value) for value in self.values.to_pylist()]
        if len(set(keys)) == len(keys):
            return self
        counts, code_of = np.bincount(self.codes + 1)[1:], np.full(len(keys) + 1, UNKNOWN, np.int32)
        usual: dict[str, int] = {}
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
            code_of[code] = usual.setdefault(keys[code], code)
        return Texts(code_of[self.codes], self.values)

    def joined(self, other: "Texts") -> tuple["Texts", "Texts"]:
        """Both columns over one list of values."""
        merged = pa.concat_arrays([self.values, other.values]).dictionary_encode(null_encoding="encode")
        code_of = np.append(to_numpy(merged.indices), np.int32(UNKNOWN))
        theirs = code_of[len(self.values) :]
        return Texts(code_of[self.codes], merged.dictionary), Texts(theirs[other.codes], merged.dictionary)


def encode(batch: pa.Array) -> pa.DictionaryArray:
    """Each batch is encoded alone, in a table that fits the cache."""
    return pc.dictionary_encode(batch, null_encoding="encode", memory_pool=_POOL)


def merge(batches: list[pa.DictionaryArray], are_items: bool) -> Texts:
    """The encoded batches as one column, with its values trimmed and the missing ones marked. Empties `batches`."""
    if not batches:
        return Texts(np.empty(0, np.int32), pa.nulls(0, pa.string()))
    values = pa.concat_arrays([batch.dictionary.cast(pa.large_string(), memory_pool=_POOL) for batch in batches], _POOL)
    parts = [(to_numpy(batch.indices), len(batch.dictionary)) for batch in batches]
    batches.clear()
    values = pc.utf8_trim_whitespace(values, memory_pool=_POOL)
    merged = encode(values)
    values, code_of = merged.dictionary, to_numpy(merged.indices)
    absent = _matching(values, NO_VALUE, null=True)
    if are_items:
        # Among ids that are otherwise all numbers, `NULL` is what the export wrote for no item.
        numbers = len(values) > _ENOUGH_NUMBERS and _all_match(values, absent, r"\d+(\.0)?")
        absent = absent & ~_matching(values, "NA", null=False) if numbers else _matching(values, _NO_ITEM, null=True)
    code_of = np.where(absent[code_of], np.int32(UNKNOWN), code_of)
    # A library that holds ids as floats, to make room for missing ones, writes every one of them with `.0`.
    if _all_match(values, absent, r"-?\d+\.0"):
        values = pc.replace_substring_regex(values, r"\.0$", "")
    codes, row, first = np.empty(sum(len(indices) for indices, _ in parts), np.int32), 0, 0
    for indices, distinct in parts:
        codes[row : row + len(indices)] = code_of[first:].take(indices)
        row, first = row + len(indices), first + distinct
    return Texts(codes, values)


def to_numpy(numbers: pa.Array) -> np.ndarray:
    """A view of an array that has no nulls. `Array.to_numpy` would import pandas."""
    return np.from_dlpack(numbers)


def _all_match(values: pa.Array, absent: np.ndarray, pattern: str) -> bool:
    return all((absent[:count] | _matching(values[:count], pattern, null=True)).all() for count in (10, None))


def _matching(values: pa.Array, pattern: str, null: bool) -> np.ndarray:
    found = pc.match_substring_regex(values, f"^(?:{pattern})$")
    found = pc.or_kleene(found, values.is_null()) if null else pc.and_kleene(found, values.is_valid())
    return to_numpy(found.cast(pa.uint8())).view(bool)
