"""What the training log says of each item alone: its popularity over several horizons, and how it is repeated."""

import numpy as np

from nextitem.core.sessions import Sessions

_HALF_LIVES = (np.inf, 0.3, 0.1, 0.03, 0.01)  # as shares of the log's events, so that logs without times have them too
_PRIOR_EVENTS = 5
TRENDS = len(_HALF_LIVES) + 2
RECENT = 3  # the column that best stands for "popular lately"


def trends_of(sessions: Sessions, item_counts: np.ndarray) -> np.ndarray:
    """[items, TRENDS] float32: ln of faded counts, then the shares of events that were repeats and reloads."""
    size, age = len(item_counts), np.linspace(1, 0, len(sessions.items))
    columns = [np.log(0.3 + np.bincount(sessions.items, np.exp2(age / -life), size)) / 2 for life in _HALF_LIVES]
    for again in (sessions.repeats(), sessions.reloads()):
        smoothed = np.bincount(sessions.items, again, size) + _PRIOR_EVENTS * again.mean()
        columns.append(4 * smoothed / (item_counts + _PRIOR_EVENTS))
    return np.stack(columns, 1).astype(np.float32)
