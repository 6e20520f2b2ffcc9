"""Small sessions written out by hand or drawn at random."""

from itertools import pairwise

import numpy as np

from nextitem.core.sessions import MICROSECONDS_A_DAY, Sessions
from nextitem.core.vocabulary import UNKNOWN

START = 20_000 * MICROSECONDS_A_DAY


def sessions_of(rows, users=None, times=None):
    return Sessions(
        offsets=np.cumsum([0, *map(len, rows)]),
        items=np.array([item for row in rows for item in row], np.int32),
        users=np.array([UNKNOWN] * len(rows) if users is None else users, np.int32),
        times=None if times is None else np.array([time for row in times for time in row], np.int64),
    )


def random_sessions(seed, count=120, items=25, timed=True, first_day=0, days=30, longest=8):
    """Skewed items, repeats and anonymous users. Times are whole days, so that sessions overlap and tie."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, items + 1)
    rows = [rng.choice(items, rng.integers(1, longest + 1), p=shares / shares.sum()) for _ in range(count)]
    starts = np.sort(rng.integers(first_day, first_day + days, count))
    times = [
        START + (start + np.cumsum([0, *(rng.random(len(row) - 1) < 0.3)])) * MICROSECONDS_A_DAY
        for start, row in zip(starts, rows, strict=True)
    ]
    return sessions_of(rows, rng.integers(UNKNOWN, 6, count), times if timed else None)


def split(offsets, values):
    return [values[start:stop].tolist() for start, stop in pairwise(offsets)]


def rows_of(sessions):
    return split(sessions.offsets, sessions.items)
