"""Nearest neighbours that know order, time and, on request, the user."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field

from nextitem.core.capacity import Need
from nextitem.core.history import Past, UserHistory
from nextitem.core.index import SessionIndex, read_only
from nextitem.core.ragged import row_of
from nextitem.core.scorer import Run, Sizes, State, TrainingData
from nextitem.core.sessions import MICROSECONDS_A_DAY, Queries
from nextitem.core.space import Space, Span
from nextitem.counting.neighbours import Asked, NeighboursConfig, Voting, write_neighbours
from nextitem.counting.reminders import RemindConfig, Reminders, write_reminded
from nextitem.counting.sparse import Sheet, SparseScorer


class VSTANConfig(NeighboursConfig):
    neighbours: int = Field(150, ge=1, le=100_000)
    """How many of the most similar sessions vote (k)."""
    query_decay: float = Field(16.0, ge=1e-9)
    """The number of events over which an earlier item of the session loses a factor e of its weight (λ1)."""
    recency_share: float = Field(1.0, ge=1e-9)
    """The age, as a share of the training period, over which a neighbour loses a factor e. Order stands in for time."""
    recency_days: float | None = Field(None, ge=1e-9)
    """That age in days (λ2), which takes the place of `recency_share` where the log has times."""
    neighbour_decay: float = Field(6.0, ge=1e-9)
    """The distance from a neighbour's last shared item over which its vote for an item loses a factor e (λ3)."""
    match_decay: float = Field(6.0, ge=1e-9)
    """The number of events since the latest shared item over which a neighbour's vote loses a factor e (λ4)."""
    idf_weight: float = Field(5.0, ge=0, le=1000)
    """How much rare items are favoured (γ)."""
    extend_to: int = Field(0, ge=0, le=10_000)
    """A shorter session is brought to this length with the user's latest earlier events (d)."""
    own_boost: float = Field(0.0, ge=0, le=1000)
    """The user's own sessions count as 1 + this times as similar (b)."""
    remind: RemindConfig = RemindConfig()

    space = Space(
        query_decay=Span(0.5, 32.0, log=True),
        recency_share=Span(0.03, 3.0, log=True),
        neighbour_decay=Span(0.5, 32.0, log=True),
        match_decay=Span(0.5, 32.0, log=True),
        idf_weight=[0, 1, 2, 5, 10],
        extend_to=[0, 3, 10],
        own_boost=[0, 0.5, 2, 8],
    )


@dataclass(frozen=True, eq=False)
class VSTAN(SparseScorer):
    """Similar sessions, weighted by order and time (Ludewig et al., 2021; user-aware as in Latifi et al., 2021).

    For the query x_1..x_t at time T, and a training session n with the items N that ended at T_n:

        w_i = exp((i − t) / λ1), at the last position i of each item
        sim(n) = Σ_{x_i in N} w_i / (‖w‖ √|N|) · exp(−(|T − T_n| − A) / λ2)
        score(v) = (1 + γ idf(v)) Σ_n sim(n) · exp(−|pos_n(v) − pos*_n| / λ3) · exp((j_n − t) / λ4)

    The sum is over the neighbours that hold v. pos*_n and j_n are the last positions of a shared item in n and in the
    query. A is the least |T − T_n| of any candidate, so a query long after training is scored like one at its end.
    idf(v) = max(0, ln(sessions / events of v)).

    Reminders add two terms, after each of the three has been divided by its largest value: 1 / the time (without
    times, the number of events) since the user last used v, and Σ sim(n) over the user's latest sessions that hold v.
    """

    Config = VSTANConfig
    config: VSTANConfig
    index: SessionIndex
    item_weights: np.ndarray  # [items] float32: 1 + γ idf
    history: UserHistory | None

    @classmethod
    def fit(cls, data: TrainingData, config: VSTANConfig, run: Run) -> Self:
        idf = np.log(len(data.sessions) / data.item_counts.clip(1)).clip(0)
        return cls(
            config,
            SessionIndex.of(data.sessions, data.sizes.items),
            read_only((1 + config.idf_weight * idf).astype(np.float32)),
            data.history if config.extend_to or config.remind.on else None,
        )

    @cached_property
    def _voting(self) -> Voting:
        config, ended = self.config, self.index.ended
        if config.recency_days is not None and self.index.timed[0]:
            recency = config.recency_days * MICROSECONDS_A_DAY
        else:
            recency = config.recency_share * max(int(ended[-1] - ended[0]), 1)
        return Voting(
            config.neighbours,
            config.candidates,
            config.reach,
            query_rate=1 / config.query_decay,
            recency_rate=1 / recency,
            neighbour_rate=1 / config.neighbour_decay,
            match_rate=1 / config.match_decay,
            own_boost=config.own_boost,
        )

    @classmethod
    def need(cls, config: VSTANConfig, sizes: Sizes, events: int) -> Need:
        return SessionIndex.need(events)

    def _answer(self, queries: Queries, sheet: Sheet) -> None:
        asked = Asked.of(queries, self.index)
        if self.history is not None:
            past = self.history.before(queries)
            if self.config.extend_to:
                asked = _extended(asked, past, np.maximum(self.config.extend_to - queries.lengths, 0))
            if self.config.remind.on:
                reminders = Reminders.of(self.config.remind, past, queries, asked.times)
                write_reminded(sheet, self.index, self.item_weights, self._voting, asked, reminders)
                return
        write_neighbours(sheet, self.index, self.item_weights, self._voting, asked)

    def state(self) -> State:
        parts = {} if self.history is None else {"history": State(arrays=self.history.to_arrays())}
        return State(arrays={**self.index.to_arrays(), "item_weights": self.item_weights}, parts=parts)

    @classmethod
    def restore(cls, state: State, config: VSTANConfig) -> Self:
        history = UserHistory.from_arrays(state.parts["history"].arrays) if state.parts else None
        return cls(config, SessionIndex.from_arrays(state.arrays), read_only(state.arrays["item_weights"]), history)


def _extended(asked: Asked, past: Past, counts: np.ndarray) -> Asked:
    """The queries, each with the latest `counts` events of its user's past in front."""
    offsets, items = past.latest_items(counts)
    order = np.argsort(np.concatenate((row_of(offsets), row_of(asked.offsets))), kind="stable")
    return asked._replace(offsets=offsets + asked.offsets, items=np.concatenate((items, asked.items))[order])
