"""Items' titles and attributes."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from nextitem.core.vocabulary import UNKNOWN, Vocabulary


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Columns of JSON values in the order of an item vocabulary, with None where an item has no value."""

    columns: dict[str, list[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return max(map(len, self.columns.values()), default=0)

    def title(self, item: int) -> str | None:
        return self.columns["title"][item] if "title" in self.columns else None

    def take(self, items: np.ndarray) -> Catalogue:
        """The rows numbered `items`. An UNKNOWN one is empty."""
        rows = items.tolist()
        return Catalogue(
            {name: [None if row == UNKNOWN else values[row] for row in rows] for name, values in self.columns.items()}
        )

    def to_array(self) -> np.ndarray:
        return np.frombuffer(json.dumps(self.columns, separators=(",", ":")).encode(), np.uint8)

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        return cls(json.loads(array.tobytes()))


class Listing(NamedTuple):
    """Catalogue rows together with their items' ids."""

    items: Vocabulary = Vocabulary()
    catalogue: Catalogue = Catalogue()

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"items": self.items.to_array(), "catalogue": self.catalogue.to_array()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Listing:
        return cls(Vocabulary.from_array(arrays["items"]), Catalogue.from_array(arrays["catalogue"]))

    def rows_for(self, items: Vocabulary) -> Catalogue:
        """The rows of `items`, empty for those that are not listed."""
        return self.catalogue.take(self.items.places_of(items)) if self.catalogue.columns else Catalogue()

    def without(self, items: Vocabulary) -> Listing:
        """The other items, in the order of their ids, which says nothing about later events."""
        if not self.catalogue.columns:
            return Listing()
        others = Vocabulary(sorted(set(self.items.ids).difference(items.ids)))
        return Listing(others, self.rows_for(others))

    def over(self, fallback: Listing) -> Listing:
        """The items of both, those of `fallback` first, with its values wherever this listing has none."""
        if not len(self.items):
            return fallback
        items = fallback.items.extended(self.items.ids)
        columns = fallback.rows_for(items).columns
        for name, values in self.rows_for(items).columns.items():
            others = columns.get(name, values)
            columns[name] = [other if value is None else value for value, other in zip(values, others, strict=True)]
        return Listing(items, Catalogue(columns))
