"""Whether one model's lead over another on the same cases could be chance."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr


def paired_p(differences: np.ndarray, sessions: np.ndarray) -> float:
    """The two-sided p-value of a mean difference of 0, where case c belongs to `sessions[c]`.

    The standard error is what resampling whole sessions tends to, in closed form, so p can be far below one in the
    number of resamples. With one case a session, this is the paired t-test.
    """
    _, session_of_case = np.unique(sessions, return_inverse=True)
    mean = differences.mean()
    residuals = np.bincount(session_of_case, differences - mean)  # [sessions]
    count = len(residuals)
    if count < 2 or not mean:
        return 1.0
    error = np.sqrt(count / (count - 1) * (residuals**2).sum()) / len(differences)
    return float(2 * stdtr(count - 1, -abs(mean) / error)) if error else 0.0


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values corrected so that a level holds for all of the tests together (Holm, 1979)."""
    order = np.argsort(p_values, kind="stable")
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1).tolist()
