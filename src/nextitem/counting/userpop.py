"""A user's own counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from nextitem.core.history import UserHistory
from nextitem.core.scorer import ModelConfig, Run, State, TrainingData
from nextitem.core.sessions import Queries
from nextitem.core.space import Space, Span
from nextitem.counting.sparse import Sheet, SparseScorer, Votes, write_votes


class UserPopConfig(ModelConfig):
    history_length: int = Field(2000, ge=1, le=100_000)
    """How many of the user's latest events are counted."""

    space = Space(history_length=Span(10, 2000, log=True))


@dataclass(frozen=True, eq=False)
class UserPop(SparseScorer):
    """The items that this user has used most. Anyone without a past gets the popular items.

    score(v) = the number of v's events in the user's training sessions that ended before this one began.
    """

    Config = UserPopConfig
    needs_users = True
    config: UserPopConfig
    history: UserHistory

    @classmethod
    def fit(cls, data: TrainingData, config: UserPopConfig, run: Run) -> Self:
        return cls(config, data.history)

    def _answer(self, queries: Queries, sheet: Sheet) -> None:
        offsets, items = self.history.before(queries).latest_items(self.config.history_length)
        write_votes(sheet, Votes(offsets, items, np.ones(len(items))))

    def state(self) -> State:
        return State(arrays=self.history.to_arrays())

    @classmethod
    def restore(cls, state: State, config: UserPopConfig) -> Self:
        return cls(config, UserHistory.from_arrays(state.arrays))
