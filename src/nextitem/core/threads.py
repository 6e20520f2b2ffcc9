"""One limit on busy cores, which every library that we call is held to."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

from nextitem.core.errors import NextItemError

_MIN_ROWS_A_THREAD = 32
_limit: int | None = None


def thread_count() -> int:
    return _limit or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def thread_limit() -> int | None:
    """The user's limit, for libraries whose own default is best when there is none."""
    return _limit


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Holds BLAS to `count` threads. DuckDB, torch and our own kernels read the limit when they start a job."""
    global _limit
    if count is None:
        yield
        return
    if count < 1:
        raise NextItemError(f"threads must be 1 or more, not {count}.")
    from threadpoolctl import threadpool_limits

    previous, _limit = _limit, count
    try:
        with threadpool_limits(count):
            yield
    finally:
        _limit = previous


def over_rows(work: Callable[[int, int], object], rows: int) -> None:
    """Calls `work(start, stop)` on ranges that cover `rows`, on all threads. `work` should release the GIL."""
    threads = 1 if rows < 2 * _MIN_ROWS_A_THREAD else min(thread_count(), rows // _MIN_ROWS_A_THREAD)
    if threads == 1:
        work(0, rows)
        return
    bounds = [rows * share // threads for share in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda span: work(*span), pairwise(bounds)))
