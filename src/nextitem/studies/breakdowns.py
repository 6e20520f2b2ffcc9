"""Where a model is good, and which items it shows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nextitem.core.sessions import Cases
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.metrics import gains

METRICS = ("hr@20", "mrr@20", "ndcg@20")
_SESSION_LENGTHS = {"2": 2, "3": 3, "4": 4, "5": 5, "6-10": 10, "11-20": 20, "21+": np.inf}
_PREFIX_LENGTHS = {"1": 1, "2": 2, "3": 3, "4-5": 5, "6-10": 10, "11+": np.inf}
_POPULARITIES = {"top 1%": 0.01, "next 19%": 0.2, "other 80%": 1.0, "unknown": np.inf}
_SHOWN_ITEMS = 1500


def breakdowns(
    ranks: np.ndarray, cases: Cases, repeats: np.ndarray, item_counts: np.ndarray
) -> dict[str, dict[str, list[float]]]:
    """For each way to group the cases, each group's number of cases and then its `METRICS`."""
    prefixes = cases.prefixes
    places = np.append(_places(item_counts), np.inf)  # UNKNOWN is −1, so it finds the last entry
    groupings: dict[str, tuple[np.ndarray, Mapping[str, float]]] = {
        "session length": (prefixes.sessions.lengths[prefixes.rows], _SESSION_LENGTHS),
        "prefix length": (prefixes.ends - prefixes.starts, _PREFIX_LENGTHS),
        "popularity": (places[cases.targets], _POPULARITIES),
        "target": (~repeats, {"repeat": 0, "new": 1}),
        "user": (prefixes.sessions.users[prefixes.rows] == UNKNOWN, {"known": 0, "new": 1}),
    }
    columns = [gains(ranks, metric) for metric in METRICS]
    found = {}
    for name, (values, upper_bounds) in groupings.items():
        groups = np.searchsorted(list(upper_bounds.values()), values)
        found[name] = {
            label: [int(chosen.sum()), *(float(column[chosen].mean()) for column in columns)]
            for number, label in enumerate(upper_bounds)
            if (chosen := groups == number).any()
        }
    return found


def spread(exposure: np.ndarray, item_counts: np.ndarray) -> dict[str, float]:
    """From how often each item was in a top 20.

    `coverage` is the share of items ever shown, `popularity` the share of items that are less popular than a shown
    one, on average, and `diversity` is 1 less the Gini coefficient of being shown.
    """
    shares = exposure / max(exposure.sum(), 1)
    return {
        "coverage": float((exposure > 0).mean()),
        "popularity": float(1 - shares @ _places(item_counts)),
        "diversity": float((2 * np.sort(shares).cumsum().sum() - 1) / len(shares)),
    }


def item_space(scorer: Any, item_counts: np.ndarray) -> dict[str, np.ndarray]:
    """A sample of a network's unit item vectors, on their two principal axes."""
    if not hasattr(scorer, "table"):
        return {}
    chosen = np.random.default_rng(0).permutation(len(item_counts))[:_SHOWN_ITEMS]
    vectors = scorer.table.vectors[chosen].float().numpy(force=True)
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    axes = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False).Vh[:2]
    return {"item_space": (vectors @ axes.T).astype(np.float16), "item_counts": item_counts[chosen].astype(np.int32)}


def _places(item_counts: np.ndarray) -> np.ndarray:
    """[items] the share of items that are at least as popular as each."""
    return 1 - np.searchsorted(np.sort(item_counts), item_counts) / len(item_counts)
