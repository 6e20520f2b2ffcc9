"""The map between the user's ids, which are always text, and 0..n−1."""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np

UNKNOWN = -1


def as_id(value: object) -> str:
    """`17850`, `17850.0` and `" 17850"` are one id."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, Real) and value % 1 == 0:
        return str(int(value))  # type: ignore[call-overload]
    return str(value)


def folded(name: str) -> str:
    """The same for names that differ only in case."""
    return unicodedata.normalize("NFKC", name).casefold()


class Vocabulary:
    """Distinct ids in a fixed order. It only grows at its end, so an update renumbers nothing."""

    def __init__(self, ids: Sequence[str] = ()) -> None:
        self.ids = list(ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} ids)"

    @cached_property
    def _indices(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    def encode(self, ids: Iterable[str]) -> np.ndarray:
        """The index of each id, or UNKNOWN."""
        index_of = self._indices.get
        return np.array([index_of(id_, UNKNOWN) for id_ in ids], np.int32)

    def places_of(self, other: Vocabulary) -> np.ndarray:
        """`encode` for all ids of `other`. It is quick where this vocabulary has grown from that."""
        return np.arange(len(other), dtype=np.int32) if self.ids[: len(other)] == other.ids else self.encode(other.ids)

    def encode_any_case(self, names: Sequence[str]) -> np.ndarray:
        """`encode` for a few names, such as event types, that are one whatever their case."""
        indices = {folded(name): index for index, name in enumerate(self.ids)}
        return np.array([self._indices.get(name, indices.get(folded(name), UNKNOWN)) for name in names], np.int32)

    def decode(self, indices: np.ndarray) -> list[str]:
        return [self.ids[index] for index in indices.tolist()]

    def extended(self, ids: Iterable[str]) -> Self:
        """This vocabulary, followed by those of `ids` that it lacks."""
        return type(self)(list(dict.fromkeys([*self.ids, *ids])))

    def to_array(self) -> np.ndarray:
        return np.frombuffer(json.dumps(self.ids, separators=(",", ":")).encode(), np.uint8)

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        return cls(json.loads(array.tobytes()))
