"""What the counting models share: each gives votes to a few items, and the votes become rankings or scores."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel
from nextitem.core.distinct import distinct, places_in
from nextitem.core.ragged import lengths_of
from nextitem.core.ranking import Allowed, Ranking, select_sparse
from nextitem.core.scorer import Scorer
from nextitem.core.sessions import Queries
from nextitem.core.threads import over_rows

_LEAST_SCORE = float(np.finfo(np.float32).tiny)


class Votes(NamedTuple):
    """Row r gives `weights[i]` to `items[i]` for i in `offsets[r]:offsets[r + 1]`. An item may recur in a row."""

    offsets: np.ndarray  # [rows + 1] int64
    items: np.ndarray  # int32
    weights: np.ndarray  # float64


class Sheet(NamedTuple):
    """Where a kernel writes. Either `best` or `scores` has no columns, so one kernel serves both kinds of call."""

    best: Ranking
    allowed: Allowed
    candidates: np.ndarray  # [rows, c] int32
    scores: np.ndarray  # [rows, c] float32

    @classmethod
    def for_ranking(cls, rows: int, k: int, allowed: Allowed) -> Sheet:
        return cls(Ranking.empty(rows, k), allowed, np.empty((0, 0), np.int32), np.empty((0, 0), np.float32))

    @classmethod
    def for_scores(cls, candidates: np.ndarray) -> Sheet:
        scores = np.zeros(candidates.shape, np.float32)
        return cls(Ranking.empty(0, 0), Allowed.everything(0), np.require(candidates, np.int32, ["C", "W"]), scores)


class SparseScorer(Scorer):
    @abstractmethod
    def _answer(self, queries: Queries, sheet: Sheet) -> None:
        """Calls `write_row` for each query that the model has evidence for."""

    def top_k(self, queries: Queries, k: int, allowed: Allowed) -> Ranking:
        sheet = Sheet.for_ranking(len(queries), k, allowed)
        self._answer(queries, sheet)
        return sheet.best

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        sheet = Sheet.for_scores(candidates)
        self._answer(queries, sheet)
        return sheet.scores


def steps_back(offsets: np.ndarray) -> np.ndarray:
    """How far each flat element lies from the end of its row, where the last one has 1."""
    return offsets[1:].repeat(lengths_of(offsets)) - np.arange(offsets[-1])


def write_votes(sheet: Sheet, votes: Votes, add: bool = True) -> None:
    """Scores each item by the sum of its votes, or else by the largest."""
    over_rows(lambda start, stop: _write_votes(sheet, votes, add, start, stop), len(votes.offsets) - 1)


@kernel
def _write_votes(sheet: Sheet, votes: Votes, add: bool, start: int, stop: int) -> None:
    for row in range(start, stop):
        first, end = votes.offsets[row], votes.offsets[row + 1]
        items, totals = tally(votes.items[first:end], votes.weights[first:end], add)
        write_row(sheet, row, items, totals)


@kernel
def tally(items: np.ndarray, weights: np.ndarray, add: bool) -> tuple[np.ndarray, np.ndarray]:
    """The distinct items, each with the sum of its weights, or else with the largest."""
    found, places = distinct(items)
    totals = np.zeros(len(found), np.float64)
    for vote in range(len(items)):
        place = places[vote]
        if add:
            totals[place] += weights[vote]
        elif weights[vote] > totals[place]:
            totals[place] = weights[vote]
    return found, totals


@kernel
def write_row(sheet: Sheet, row: int, items: np.ndarray, totals: np.ndarray) -> None:
    """Answers one query from the totals of distinct items. Evidence, however faded, scores above 0."""
    scores = np.empty(len(items), np.float32)
    for place in range(len(items)):
        scores[place] = totals[place] if totals[place] > _LEAST_SCORE else _LEAST_SCORE
    if sheet.best.items.shape[1]:
        select_sparse(sheet.best, sheet.allowed, row, items, scores)
        return
    places = places_in(items, sheet.candidates[row])
    for column in range(len(places)):
        if places[column] < len(items):
            sheet.scores[row, column] = scores[places[column]]
