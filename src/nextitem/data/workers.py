"""Threads for the long calls into Arrow and NumPy, which release the GIL."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from nextitem.core.threads import thread_count


@contextmanager
def workers() -> Iterator[Callable[..., Future[Any]]]:
    """Gives `start(function, *arguments)`. Under a limit of one thread, the caller does the work itself."""
    with ThreadPoolExecutor(thread_count()) as pool:
        yield pool.submit if thread_count() > 1 else _at_once


def _at_once(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    job: Future[Any] = Future()
    job.set_result(function(*arguments))
    return job
