"""Recently viewed: the baseline that every shop already has."""

from dataclasses import dataclass
from typing import Self

from nextitem.core.scorer import ModelConfig, Run, State, TrainingData
from nextitem.core.sessions import Queries
from nextitem.counting.sparse import Sheet, SparseScorer, Votes, steps_back, write_votes


@dataclass(frozen=True, eq=False)
class Recent(SparseScorer):
    """The session's own items, latest first.

    score(v) = 1 / r, where v last occurred r events back and the latest event has r = 1.
    """

    config: ModelConfig

    @classmethod
    def fit(cls, data: TrainingData, config: ModelConfig, run: Run) -> Self:
        return cls(config)

    def _answer(self, queries: Queries, sheet: Sheet) -> None:
        write_votes(sheet, Votes(queries.offsets, queries.items, 1 / steps_back(queries.offsets)), add=False)

    def state(self) -> State:
        return State()

    @classmethod
    def restore(cls, state: State, config: ModelConfig) -> Self:
        return cls(config)
