"""One version of the model, as the server holds it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from nextitem.core.memory import mark_of
from nextitem.core.vocabulary import UNKNOWN, folded
from nextitem.model_file import version_of
from nextitem.recommender import Recommender, load


@dataclass(frozen=True, eq=False)
class Served:
    model: Recommender
    version: str
    written: float  # when the operator's file was, in seconds since 1970

    @classmethod
    def load(cls, path: Path, written: float) -> Self:
        """It has answered each kind of request once, which proves the file and spares callers the loading of code."""
        model = load(path)
        items, rules, explain = model.ids.items.ids[:2], model.rules(), model.ranker.scorer.explains
        plain, user = model.question(items, 20, rules), next(iter(model.ids.users.ids), None)
        model.answer([plain, plain, model.question([], 20, rules)])
        model.answer([model.question(items, 20, rules, user, [None] * len(items), range(len(items)), explain)])
        return cls(model, version_of(path), written)

    @cached_property
    def forgotten(self) -> frozenset[int]:
        return frozenset(self.model.memory.forgotten.tolist() if self.model.memory else ())

    def has_forgotten(self, user: str | None) -> bool:
        return user is not None and bool(self.forgotten) and mark_of(user) in self.forgotten

    @cached_property
    def _searchable(self) -> list[tuple[int, str]]:
        model, offered = self.model, self.model.ranker.offered
        order = np.argsort(-model.ranker.item_counts, kind="stable")
        order = order if offered is None else order[offered[order]]
        return [(i, folded(f"{model.ids.items.ids[i]} {model.catalogue.title(i) or ''}")) for i in order.tolist()]

    def search(self, text: str, count: int) -> list[int]:
        """The item with this very id, and then the most popular whose id or title holds every word."""
        words, exact = folded(text).split(), int(self.model.ids.items.encode([text.strip()])[0])
        found = (item for item, name in self._searchable if all(word in name for word in words))
        return [item for item in dict.fromkeys([exact, *islice(found, count)]) if item != UNKNOWN][:count]

    def history(self, user: str, count: int) -> list[int]:
        """The items of the user's latest events, oldest first."""
        memory, index = self.model.memory, self.model.ids.users.encode([user])[0]
        if memory is None or index == UNKNOWN:
            return []
        return memory.sessions.take(np.flatnonzero(memory.sessions.users == index)).items[-count:].tolist()
