"""Recommending from attributes, which also works for items that have no events."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from nextitem.core.ragged import lengths_of, offsets_of, row_of
from nextitem.core.ranking import Allowed, Ranking
from nextitem.core.scorer import ModelConfig, Run, State, TrainingData
from nextitem.core.sessions import Queries
from nextitem.core.threads import over_rows
from nextitem.core.vocabulary import UNKNOWN
from nextitem.counting.resemblance import LATEST, OF_A_FIELD, OTHERS, Attributes, Postings, compare, search
from nextitem.counting.sparse import Sheet, SparseScorer, Votes, write_votes
from nextitem.counting.terms import fields_of, log_prices, terms_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SHORTLIST = 100
_HALF_LIFE = 0.3  # of popularity, as a share of the log's events
_COMMON_TERMS, _PRIOR_PAIRS, _MAX_PAIRS = 256, 10.0, 500_000
_POPULARITY_PENALTY = 3.0
_NEWEST_SHARE, _LEAST_NEW_SHARE = 0.15, 0.05
_CASES, _NEGATIVES, _PENALTY = 8000, 24, 0.3


@dataclass(frozen=True, eq=False)
class Content(SparseScorer):
    """Popular items that resemble the session's.

    P(v) ∝ popularity(v) · exp(w · f(session, v)) over a shortlist, where f compares attributes and knows no item by
    its number. So w also holds for a new item, one with no events, whose popularity is estimated from its attributes.
    New items are numbered from `learned` on. Only `chances` offers them.
    """

    config: ModelConfig
    fields: list[str]
    learned: int
    known: Attributes
    log_popularity: np.ndarray  # [items] float32
    weights: np.ndarray  # [features] float32
    old: Postings
    new: Postings

    @classmethod
    def fit(cls, data: TrainingData, config: ModelConfig, run: Run) -> Self:
        content = cls._indexed(data, config, fields_of(data.catalogue))
        return replace(content, weights=content._fitted_weights(data, np.random.default_rng(run.seed)))

    def update(self, data: TrainingData, known_sessions: int, run: Run) -> Self:
        """Keeps the fields and w, so that what was learned from the features still holds."""
        return replace(self._indexed(data, self.config, self.fields), weights=self.weights)

    @classmethod
    def _indexed(cls, data: TrainingData, config: ModelConfig, fields: list[str]) -> Self:
        learned, count = data.sizes.items, max(len(data.catalogue), data.sizes.items)
        matrix, field_of = terms_of(data.catalogue, fields, count)
        order = np.argsort(-np.bincount(matrix.indices, minlength=len(field_of)), kind="stable")
        matrix = matrix[:, order]
        known = Attributes(
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32),
            matrix.data.astype(np.float32),
            field_of[order],
            log_prices(data.catalogue, count),
            _lifts(matrix[:, :_COMMON_TERMS], data),
        )
        popularity = np.log(_popularity(matrix, data), dtype=np.float32)
        old, new = (_postings(matrix, items, popularity) for items in np.split(np.arange(count), [learned]))
        return cls(config, fields, learned, known, popularity, np.empty(0, np.float32), old, new)

    def _fitted_weights(self, data: TrainingData, random: np.random.Generator) -> np.ndarray:
        """Tells each target from other cases' targets, which come by popularity, so that w explains only the rest."""
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        cases = data.closing_cases.sample(_CASES)
        queries = cases.prefixes.queries(self.config.max_length)
        lists = np.column_stack([cases.targets, random.choice(data.sessions.items, (len(cases), _NEGATIVES))])
        features = self.features(queries, np.arange(len(cases) + 1) * lists.shape[1], lists.ravel())
        reloads = (lists == queries.items[queries.offsets[1:] - 1, None]) & (not data.keep_reloads)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(np.where(reloads, -np.inf, (features @ weights.astype("f4")).reshape(lists.shape)), 1)
            errors = np.exp(logs)
            errors[:, 0] -= 1
            total = _PENALTY * weights @ weights / 2 - logs[:, 0].sum(dtype=float)
            return total, _PENALTY * weights + errors.ravel() @ features

        found = minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B", options={"maxiter": 60})
        return found.x.astype(np.float32)

    @property
    def has_new_items(self) -> bool:
        return len(self.log_popularity) > self.learned

    def features(self, queries: Queries, offsets: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """[pairs, features], where row r of `queries` has the candidates from `offsets[r]` on."""
        return compare(self.known, len(self.fields), offsets, candidates, queries.offsets, queries.items)

    def cosines(self, item: int, others: np.ndarray) -> np.ndarray:
        """[others, fields]"""
        rows = np.arange(len(others) + 1)
        features = compare(self.known, len(self.fields), rows, np.full(len(others), item, np.int32), rows, others)
        return features[:, OTHERS + LATEST :: OF_A_FIELD]

    @cached_property
    def field_weights(self) -> np.ndarray:
        """[fields] how much sharing each with the session counts for."""
        return self.weights[OTHERS:].reshape(-1, OF_A_FIELD).sum(1).clip(0)

    def chances(self, queries: Queries, allowed: Allowed, new_too: bool = True) -> Votes:
        """P(v) over each row's shortlist of allowed items. It is empty for an empty row."""
        shelves = [self.old, self.new] if new_too and self.has_new_items else [self.old]
        listed = np.concatenate([self._shortlist(queries, allowed, postings) for postings in shelves], 1)
        offsets, items = offsets_of((listed != UNKNOWN).sum(1)), listed[listed != UNKNOWN]
        rows = row_of(offsets)
        # A sum along rows, since a matrix product's rounding would depend on the rest of the batch.
        odds = np.exp(
            (self.features(queries, offsets, items) * self.weights).sum(1, float) + self.log_popularity[items]
        )
        return Votes(offsets, items, odds / np.bincount(rows, odds)[rows])

    def _shortlist(self, queries: Queries, allowed: Allowed, postings: Postings) -> np.ndarray:
        best = Ranking.empty(len(queries), _SHORTLIST)
        arguments = (self.known, postings, self.field_weights, self.log_popularity, queries.offsets, queries.items)
        over_rows(lambda start, stop: search(best, allowed, *arguments, start, stop), len(queries))
        return best.items

    def _answer(self, queries: Queries, sheet: Sheet) -> None:
        allowed = sheet.allowed if sheet.best.items.shape[1] else Allowed.everything(len(queries))
        write_votes(sheet, self.chances(queries, allowed, new_too=False))

    def state(self) -> State:
        parts = {name: State(arrays=getattr(self, name)._asdict()) for name in ("known", "old", "new")}
        arrays = {"log_popularity": self.log_popularity, "weights": self.weights}
        return State({"fields": self.fields, "learned": self.learned}, arrays, parts)

    @classmethod
    def restore(cls, state: State, config: ModelConfig) -> Self:
        known, old, new = (state.parts[name].arrays for name in ("known", "old", "new"))
        parts = {"known": Attributes(**known), "old": Postings(**old), "new": Postings(**new)}
        return cls(config, **state.values, **state.arrays, **parts)  # type: ignore[arg-type]


def _postings(matrix: "csr_array", items: np.ndarray, popularity: np.ndarray) -> Postings:
    items = items[np.argsort(-popularity[items], kind="stable")].astype(np.int32)
    lists = matrix[items].tocsc()
    return Postings(
        offsets_of(np.append(lengths_of(lists.indptr), len(items))),
        np.append(items[lists.indices], items),
        np.append(lists.data, np.zeros(len(items))).astype(np.float32),
    )


def _lifts(common: "csr_array", data: TrainingData) -> np.ndarray:
    """From steps between different items, with a prior that shrinks rare pairs of terms towards no lift."""
    steps = data.sessions.target_positions(keep_reloads=False)[-_MAX_PAIRS:]
    before, after = common[data.sessions.items[steps - 1]], common[data.sessions.items[steps]]
    expected = np.outer(before.sum(0), after.sum(0)) / max(len(steps), 1)
    return np.log(((before.T @ after).toarray() + _PRIOR_PAIRS) / (expected + _PRIOR_PAIRS)).astype("f4", order="C")


def _popularity(matrix: "csr_array", data: TrainingData) -> np.ndarray:
    """[items] faded counts, and for new items a Poisson regression of those on the terms.

    The regression says which new items will do better. How well they do on average comes from the log's newest part:
    the events on items that were new as it began, shared among those and all that are new still. There is a
    floor, or else a shop whose range has never changed could not launch anything.
    """
    from sklearn.linear_model import PoissonRegressor

    events, learned = data.sessions.items, data.sizes.items
    counts = np.bincount(events, 0.5 ** (np.linspace(1, 0, len(events)) / _HALF_LIFE), learned) + 0.5
    guesses = np.ones(matrix.shape[0] - learned)
    if not len(guesses):
        return counts
    if matrix.shape[1]:
        regression = PoissonRegressor(alpha=_POPULARITY_PENALTY / learned, max_iter=300, tol=1e-3)
        guesses = regression.fit(matrix[:learned].astype(float), counts / counts.mean()).predict(matrix[learned:])
    older, newest = np.split(events, [int(len(events) * (1 - _NEWEST_SHARE))])
    arrived = np.bincount(older, minlength=learned) == 0
    rate = arrived[newest].sum() / max(len(newest), 1) / (arrived.sum() + len(guesses))
    least = min(_LEAST_NEW_SHARE * counts.sum() / len(guesses), counts.mean() / 2)
    return np.append(counts, guesses / guesses.mean() * np.clip(rate * counts.sum(), least, counts.mean()))
