"""The clocks that both sides are timed with. The peers' environments import this, so it needs nothing installed."""

import json
import statistics
import sys
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

_WARM_SECONDS, _TIMED_SECONDS, _LEAST_STEPS = 1.0, 3.0, 3


class StepClock:
    """Steady-state training speed. The first step and the second that follows it are left out."""

    def __init__(self) -> None:
        self._warm_at = self._started = self._latest = 0.0
        self._steps = self._cases = 0

    def tick(self, cases: int) -> bool:
        """Call it after every step, so that building batches counts too. True once enough has been timed."""
        self._latest = now = perf_counter()
        if not self._warm_at:
            self._warm_at = now + _WARM_SECONDS
        elif not self._started:
            self._started = now if now >= self._warm_at else 0.0
        else:
            self._steps, self._cases = self._steps + 1, self._cases + cases
        return self._steps >= _LEAST_STEPS and now - self._started >= _TIMED_SECONDS

    def figures(self) -> dict[str, float]:
        return {
            "cases_a_second": self._cases / (self._latest - self._started),
            "cases_a_step": self._cases / self._steps,
            "steps_timed": self._steps,
        }


def seconds_of(work: Callable[..., object], *arguments: Any) -> float:
    started = perf_counter()
    work(*arguments)
    return perf_counter() - started


def latency(call: Callable[[Any], object], requests: Sequence[Any]) -> dict[str, float]:
    """One call at a time. The first tenth of the requests only warm up."""
    times = [1000 * seconds_of(call, request) for request in requests][len(requests) // 10 :]
    percentiles = statistics.quantiles(times, n=100)
    return {"median_ms": percentiles[49], "p90_ms": percentiles[89], "p99_ms": percentiles[98]}


def answer(*jobs: Callable[..., dict[str, Any]]) -> None:
    """The main program of a measuring process: runs the job that the command line names, and prints its figures."""
    name, arguments = sys.argv[1:]
    del sys.argv[1:]  # RecBole would read them as settings
    job = next(job for job in jobs if job.__name__ == name)
    print("\n" + json.dumps(job(**json.loads(arguments))))
