"""Session-based nearest neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextitem.core.capacity import Need
from nextitem.core.index import Measure, SessionIndex, read_only
from nextitem.core.scorer import Run, Sizes, State, TrainingData
from nextitem.core.sessions import Queries
from nextitem.core.space import Space
from nextitem.counting.neighbours import Asked, NeighboursConfig, Voting, write_neighbours
from nextitem.counting.sparse import Sheet, SparseScorer

_UNWEIGHTED = read_only(np.empty(0, np.float32))


class SKNNConfig(NeighboursConfig):
    similarity: Measure = "cosine"
    """How two sets of items are compared."""

    space = Space(similarity=["cosine", "jaccard"])


@dataclass(frozen=True, eq=False)
class SKNN(SparseScorer):
    """The items of similar sessions, whatever their order (Jannach and Ludewig, 2017).

    score(v) = Σ sim(S, N) over the neighbours N that hold v, where S is the query's set of items and
    sim is |S ∩ N| / |S ∪ N| or |S ∩ N| / √(|S| |N|). Of equally similar sessions, the newer are the neighbours.
    """

    Config = SKNNConfig
    config: SKNNConfig
    index: SessionIndex

    @classmethod
    def fit(cls, data: TrainingData, config: SKNNConfig, run: Run) -> Self:
        return cls(config, SessionIndex.of(data.sessions, data.sizes.items))

    @classmethod
    def need(cls, config: SKNNConfig, sizes: Sizes, events: int) -> Need:
        return SessionIndex.need(events)

    def _answer(self, queries: Queries, sheet: Sheet) -> None:
        config = self.config
        voting = Voting(config.neighbours, config.candidates, config.reach, jaccard=config.similarity == "jaccard")
        write_neighbours(sheet, self.index, _UNWEIGHTED, voting, Asked.of(queries, self.index))

    def state(self) -> State:
        return State(arrays=self.index.to_arrays())

    @classmethod
    def restore(cls, state: State, config: SKNNConfig) -> Self:
        return cls(config, SessionIndex.from_arrays(state.arrays))
