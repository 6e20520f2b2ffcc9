"""The measurements of the rows `dtc` and `matching`."""

from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

import nextitem
from benchmarks.processes import own_peak_mb
from benchmarks.timing import answer, latency
from nextitem.core.index import SessionIndex
from nextitem.core.sessions import Cases
from nextitem.core.vocabulary import UNKNOWN
from nextitem.data.datasets.known import DATASETS
from nextitem.neural.matching import Pairs, match

_REQUESTS = 1000


def delicious_files() -> dict[str, Any]:
    """Read by their paths, their sessions are whole. The dataset's name would cut them to 20 items."""
    _, folder = DATASETS["delicious"].fetch()
    return {part: str(folder / f"{part}.txt") for part in ("train", "test")}


def answers(path: str, log: str) -> dict[str, Any]:
    model, test = nextitem.load(path), nextitem.read(log)
    sessions, prefixes = test.sessions, Cases.of(test.sessions, keep_reloads=True).sample(_REQUESTS).prefixes
    requests = [
        {"items": test.ids.items.decode(sessions.items[start:end]), "user": test.ids.users.ids[sessions.users[row]]}
        for row, start, end in zip(prefixes.rows, prefixes.starts, prefixes.ends, strict=True)
    ]
    anonymous = replace(test, sessions=replace(sessions, users=np.full_like(sessions.users, UNKNOWN)))
    known, withheld = (nextitem.evaluate(model, each) for each in (test, anonymous))
    figures = {"cases": known.cases, "test": known.metrics, "users_withheld": withheld.metrics}
    return figures | latency(lambda request: model.recommend(**request), requests)


def matching(sessions: int, items: int) -> dict[str, Any]:
    """From the log to the weights and labels that training uses."""
    log = nextitem.read(nextitem.simulate(sessions, items))
    started = perf_counter()
    index = SessionIndex.of(log.sessions, len(log.ids.items))
    partners = match(index, "jaccard", np.random.default_rng(0))
    Pairs.of(index, partners, alpha=0.1)
    return {
        "seconds": perf_counter() - started,
        "sessions": len(log.sessions),
        "items": len(log.ids.items),
        "with_a_partner": float((partners != UNKNOWN).mean()),
        "peak_mb": own_peak_mb(),
    }


if __name__ == "__main__":
    answer(delicious_files, answers, matching)
