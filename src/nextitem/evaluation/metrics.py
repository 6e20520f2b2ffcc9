"""Ranks of targets, and the metrics that follow from them.

With r the target's rank from 1: HR@K = 1[r ≤ K], MRR@K = 1[r ≤ K] / r and NDCG@K = 1[r ≤ K] / log2(r + 1).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nextitem.core.ranker import Ranker, Rules
from nextitem.core.sessions import Cases
from nextitem.core.vocabulary import UNKNOWN

CUTOFFS = (5, 10, 20)
MISS = 0
_GAINS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hr": np.ones_like,
    "mrr": np.reciprocal,
    "ndcg": lambda rank: 1 / np.log2(rank + 1),
}
METRICS = tuple(f"{name}@{cutoff}" for name in _GAINS for cutoff in CUTOFFS)


class Outcomes(NamedTuple):
    ranks: np.ndarray  # [cases] from 1, or MISS when the target is not among the best `depth`
    fell_back: np.ndarray  # [cases]
    exposure: np.ndarray  # [items] how often each item was among the best 20


def rank_targets(
    ranker: Ranker,
    cases: Cases,
    rules: Rules,
    depth: int = CUTOFFS[-1],
    advance: Callable[[int], None] = lambda amount: None,
) -> Outcomes:
    """Where each target stands in the very list that `recommend` would give."""
    targets = cases.targets
    outcomes = Outcomes(np.zeros(len(cases), np.int32), np.zeros(len(cases), bool), np.zeros_like(ranker.item_counts))
    for batch, answers in ranker.rank_in_batches(cases.prefixes, depth, rules):
        found = (answers.items == targets[batch, None]) & (answers.items != UNKNOWN)
        outcomes.ranks[batch] = np.where(found.any(axis=1), found.argmax(axis=1) + 1, MISS)
        outcomes.fell_back[batch] = answers.fell_back
        shown = answers.items[:, : CUTOFFS[-1]]
        np.add.at(outcomes.exposure, shown[shown != UNKNOWN], 1)
        advance(len(shown))
    return outcomes


def gains(ranks: np.ndarray, metric: str) -> np.ndarray:
    """[cases] each case's value of a metric such as `mrr@20`."""
    name, cutoff = metric.split("@")
    return np.where((ranks != MISS) & (ranks <= int(cutoff)), _GAINS[name](np.maximum(ranks, 1.0)), 0.0)


def means(ranks: np.ndarray) -> dict[str, float]:
    return {metric: float(gains(ranks, metric).mean()) for metric in METRICS}
