"""The sources and the evidence together: from queries to candidates with their features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nextitem.core.compiled import kernel
from nextitem.core.ranking import Allowed, Ranking, select_sparse
from nextitem.core.scorer import Scorer
from nextitem.core.sessions import Queries
from nextitem.neural.scorer import NetworkScorer
from nextitem.rerank.features import Blocks, Evidence
from nextitem.rerank.pool import Pool, gather
from nextitem.rerank.sources import MAIN, Candidates


@dataclass(frozen=True, eq=False)
class Panel:
    sources: dict[str, Scorer]
    evidence: Evidence
    counts: Candidates

    @property
    def network(self) -> NetworkScorer:
        network = self.sources[MAIN]
        assert isinstance(network, NetworkScorer)
        return network

    @property
    def vectors(self) -> np.ndarray:
        return self.network.item_vectors

    def consider(
        self, queries: Queries, allowed: Allowed, depth: int = 0, given: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, Pool, Blocks]]:
        """Blocks of the non-empty rows, each with its candidates and their features. See `gather`."""
        for rows, block in self.network.blocks(queries):
            rules = allowed if block is queries else allowed.take(rows)
            pool = gather(self.sources, self.counts, block, rules, depth, None if given is None else given[rows])
            yield rows, pool, self.evidence.features(block, pool, self.sources, self.vectors)


@kernel
def select(
    best: Ranking, free: Allowed, rows: np.ndarray, offsets: np.ndarray, items: np.ndarray, scores: np.ndarray
) -> None:
    """Fills the given `rows` of `best` from their scored candidates. `free` allows everything."""
    for place, row in enumerate(rows):
        select_sparse(
            best, free, row, items[offsets[place] : offsets[place + 1]], scores[offsets[place] : offsets[place + 1]]
        )
