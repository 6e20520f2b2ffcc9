"""The features of a pool of candidates. Training and serving both get them here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from nextitem.core.capacity import Need
from nextitem.core.history import UserHistory
from nextitem.core.ragged import lengths_of
from nextitem.core.scorer import State, TrainingData
from nextitem.core.sessions import Queries
from nextitem.core.visits import visits_of
from nextitem.core.vocabulary import UNKNOWN
from nextitem.counting.content import Content
from nextitem.rerank import kernels
from nextitem.rerank.links import Links, link_features
from nextitem.rerank.pool import OPINION, Pool
from nextitem.rerank.sources import CONTENT, users_return

_PAST_EVENTS = 500


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the features need from the training log, beyond the sources."""

    links: Links
    items: np.ndarray  # [items, columns] float32: the trends, the ages of the first and last event, and the habits
    timed: bool
    type_slots: np.ndarray  # [event types] the place of each among the commonest, or −1. Empty without types.
    history: UserHistory | None

    @classmethod
    def of(cls, data: TrainingData, kinds: tuple[bool, np.ndarray, bool] | None = None) -> Self:
        """With the `kinds` of earlier evidence, the features keep the columns that they have there."""
        sessions, size = data.sessions, data.sizes.items
        ages = np.linspace(1, 0, len(sessions.items), dtype=np.float32)
        first, last = np.zeros(size, np.float32), np.ones(size, np.float32)
        np.maximum.at(first, sessions.items, ages)
        np.minimum.at(last, sessions.items, ages)
        items = np.column_stack([data.trends, np.log(first + 0.003), np.log(last + 0.003), *_habits(data, ages)])
        timed, slots, with_users = kinds or (sessions.times is not None, _type_slots(data), users_return(data))
        return cls(Links.of(data), items, timed, slots, data.history if with_users else None)

    @property
    def kinds(self) -> tuple[bool, np.ndarray, bool]:
        """What it has of times, event types and users."""
        return self.timed, self.type_slots, self.history is not None

    @staticmethod
    def need(events: int) -> Need:
        return Need(memory=60 * events, file=15 * events)

    def features(self, queries: Queries, pool: Pool, sources: Mapping[str, object], vectors: np.ndarray) -> Blocks:
        """`vectors` [items, d] are the main network's."""
        pairs, events = (pool.offsets, pool.items), (queries.offsets, queries.items)
        visits, latest = visits_of(*events), queries.items[queries.offsets[1:] - 1]
        blocks = {name: pool.opinions[:, n * OPINION : (n + 1) * OPINION] for n, name in enumerate(sources)}
        blocks["visits"] = kernels.visit_features(*pairs, visits)
        blocks["likeness"] = kernels.likeness_features(*pairs, visits, vectors)
        blocks["links"] = link_features(self.links, *pairs, *events, visits)
        blocks["item"] = self.items[pool.items]
        blocks["latest item"] = self.items[latest].repeat(lengths_of(pool.offsets), 0)
        if isinstance(content := sources.get(CONTENT), Content):
            blocks["attributes"] = content.features(queries, *pairs)
        if self.timed:
            times = np.zeros(len(queries.items), np.int64) if queries.times is None else queries.times
            blocks["times"] = kernels.time_features(*pairs, *events, times)
            blocks["times"] *= queries.times is not None
        if len(self.type_slots):
            types = np.full(len(queries.items), UNKNOWN) if queries.event_types is None else queries.event_types
            slots = np.append(self.type_slots, -1)[np.minimum(types, len(self.type_slots))]
            blocks["types"] = kernels.type_features(*pairs, *events, slots)
        if self.history is not None:
            past = self.history.before(queries).latest_items(_PAST_EVENTS)
            blocks["past"] = kernels.past_features(*pairs, latest, *past, vectors)
        return blocks

    def state(self) -> State:
        parts = {"links": State(arrays=self.links._asdict())}
        if self.history is not None:
            parts["history"] = State(arrays=self.history.to_arrays())
        return State({"timed": self.timed}, {"items": self.items, "type_slots": self.type_slots}, parts)

    @classmethod
    def restore(cls, state: State) -> Self:
        history = UserHistory.from_arrays(state.parts["history"].arrays) if "history" in state.parts else None
        return cls(Links(**state.parts["links"].arrays), timed=state.values["timed"], history=history, **state.arrays)


type Blocks = dict[str, np.ndarray]  # by name, each [pairs, columns]


def joined(blocks: Blocks) -> np.ndarray:
    return np.concatenate(list(blocks.values()), 1)


def _habits(data: TrainingData, ages: np.ndarray) -> list[np.ndarray]:
    """In all sessions and in recent ones: how many held the item, their length, and how it was repeated in them."""
    sessions, size, columns = data.sessions, data.sizes.items, []
    repeats, lengths = sessions.repeats(), sessions.lengths.repeat(sessions.lengths)
    for weights in (np.ones(len(ages)), 0.5 ** (ages / 0.05)):
        held = np.bincount(sessions.items, weights * ~repeats, size)
        columns.append(np.log(held + 0.1))
        for values in (repeats, repeats / lengths, ~repeats * np.log(lengths), ~repeats / lengths):
            usual = (weights * values).sum() / held.sum()
            columns.append(
                np.log((np.bincount(sessions.items, weights * values, size) + 2 * usual + 1e-3) / (held + 2))
            )
    return [column.astype(np.float32) for column in columns]


def _type_slots(data: TrainingData) -> np.ndarray:
    types = data.sessions.event_types
    if types is None or data.sizes.event_types < 2:
        return np.empty(0, np.int64)
    places = np.argsort(np.argsort(-np.bincount(types[types != UNKNOWN], minlength=data.sizes.event_types)))
    return np.where(places < kernels.TYPE_SLOTS, places, -1)
