"""Items' titles and attributes."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Columns of JSON values in the order of an item vocabulary, with None where an item has no value."""

    columns: dict[str, list[Any]] = field(default_factory=dict)

    def title(self, item: int) -> str | None:
        return self.columns["title"][item] if "title" in self.columns else None

    def take(self, items: np.ndarray) -> "Catalogue":
        rows = items.tolist()
        return Catalogue({name: [values[row] for row in rows] for name, values in self.columns.items()})

    def to_array(self) -> np.ndarray:
        return np.frombuffer(json.dumps(self.columns, separators=(",", ":")).encode(), np.uint8)

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        return cls(json.loads(array.tobytes()))
