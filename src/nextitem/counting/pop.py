"""The most popular items, whatever the session holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from nextitem.core.ragged import lengths_of, spans
from nextitem.core.ranking import Allowed, Ranking, tie_order
from nextitem.core.scorer import ModelConfig, Run, Scorer, State, TrainingData
from nextitem.core.sessions import MICROSECONDS_A_DAY, Queries
from nextitem.core.space import Space
from nextitem.core.vocabulary import UNKNOWN
from nextitem.counting.sparse import Sheet, Votes, write_votes


class PopConfig(ModelConfig):
    half_life_days: float | None = Field(None, gt=0)
    """The age at which an event counts half. Without it, or without times, every event counts 1."""

    space = Space(half_life_days=[0.25, 1, 3, 7, 30, 90])


@dataclass(frozen=True, eq=False)
class Pop(Scorer):
    """The most popular items.

    score(v) = Σ 2^(−age / half_life_days) over v's training events, with age counted back from the last event.
    """

    Config = PopConfig
    learns_target = True
    config: PopConfig
    popularity: np.ndarray  # [items] float32
    order: np.ndarray  # int32: the items that have events, best first

    @classmethod
    def fit(cls, data: TrainingData, config: PopConfig, run: Run) -> Self:
        counts, times = data.item_counts, data.sessions.times
        weights = data.event_weights
        if config.half_life_days is not None and times is not None:
            fades = np.exp2((times - times.max()) / (config.half_life_days * MICROSECONDS_A_DAY))
            weights = fades if weights is None else fades * weights
        if weights is not None:
            faded = np.bincount(data.sessions.items, weights, data.sizes.items)
            counts = np.where(counts > 0, faded.clip(np.finfo(np.float32).tiny), 0)
        popularity, items = counts.astype(np.float32), np.flatnonzero(counts)
        order = items[np.lexsort((tie_order.py_func(items), -popularity[items]))]  # type: ignore[arg-type]
        return cls(config, popularity, order.astype(np.int32))

    def top_k(self, queries: Queries, k: int, allowed: Allowed) -> Ranking:
        order = self.order[allowed.mask[self.order]] if len(allowed.mask) else self.order
        needed = np.minimum(k + lengths_of(allowed.offsets), len(order)) * (queries.lengths > 0)
        offsets, places = spans(np.zeros_like(needed), needed)
        items, sheet = order[places], Sheet.for_ranking(len(queries), k, allowed)
        write_votes(sheet, Votes(offsets, items, self.popularity[items].astype(np.float64)))
        return sheet.best

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        return self.popularity[candidates] * ((candidates != UNKNOWN) & (queries.lengths > 0)[:, None])

    def state(self) -> State:
        return State(arrays={"popularity": self.popularity, "order": self.order})

    @classmethod
    def restore(cls, state: State, config: PopConfig) -> Self:
        return cls(config, **state.arrays)
