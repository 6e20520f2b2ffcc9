"""Intervals that resample whole sessions, because the cases of one session are not independent."""

from collections.abc import Iterable

import numpy as np

_RESAMPLES = 1000
_MAX_GROUPS = 2000


def resampled_means(columns: Iterable[np.ndarray], sessions: np.ndarray, resamples: int = _RESAMPLES) -> np.ndarray:
    """Bootstrap means [resamples, columns] of `columns`, each [cases], where case c belongs to `sessions[c]`.

    Beyond 2,000 sessions, they are dealt at random into 2,000 groups and those are resampled. The groups are as
    independent as the sessions, so the spread is the same, and the cost no longer grows with the log.
    """
    random = np.random.default_rng(0)
    distinct, session_of_case = np.unique(sessions, return_inverse=True)
    groups = min(len(distinct), _MAX_GROUPS)
    group_of_case = (random.permutation(len(distinct)) % groups)[session_of_case]
    totals = np.stack([np.bincount(group_of_case, column, groups) for column in columns], axis=1)  # [groups, columns]
    draws = random.multinomial(groups, np.full(groups, 1 / groups), resamples).astype(float)  # [resamples, groups]
    return draws @ totals / (draws @ np.bincount(group_of_case))[:, None]


def intervals(columns: Iterable[np.ndarray], sessions: np.ndarray) -> list[tuple[float, float]]:
    """The 95% interval of the mean of each of `columns`."""
    bounds = np.quantile(resampled_means(columns, sessions), [0.025, 0.975], axis=0)
    return [(low, high) for low, high in bounds.T.tolist()]
