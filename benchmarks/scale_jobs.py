"""The measurements of `scale` that need a process of their own."""

import statistics
import threading
import time
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import compute, parquet

import nextitem
from benchmarks.ours import requests_from, training
from benchmarks.processes import own_peak_mb
from benchmarks.timing import answer, latency, seconds_of
from nextitem.core import mapped
from nextitem.core.ranking import Allowed, Ranking
from nextitem.core.sessions import Cases
from nextitem.core.vocabulary import Vocabulary
from nextitem.data.simulator import simulated_batches

_DAYS, _LATER_DAYS, _LATER_SESSIONS, _EVENTS_A_SESSION = 28, 2, 5000, 5.24
_CUT = np.datetime64("2026-01-05", "ms") + np.timedelta64(_DAYS, "D")
_REQUESTS, _COMPARED_ITEMS = 1000, 250_000


def write_shop(name: str, events: int, items: int) -> dict[str, Any]:
    """Four weeks to train on, and an even sample of the sessions that begin in the two days after them."""
    sessions = round(events / _EVENTS_A_SESSION * (_DAYS + _LATER_DAYS) / _DAYS)
    batches, started = simulated_batches(sessions, items, None, _DAYS + _LATER_DAYS, seed=11), time.perf_counter()
    every, later, latest = max(sessions * _LATER_DAYS // (_DAYS + _LATER_DAYS) // _LATER_SESSIONS, 1), [], 0
    with parquet.ParquetWriter(f"{name}.parquet", batches.schema) as writer:
        for batch in batches:
            numbers = compute.utf8_slice_codeunits(batch["session_id"], 1).cast(pa.int64()).to_numpy()
            before = batch["timestamp"].to_numpy() < _CUT
            latest = max(latest, numbers[before].max(initial=0))
            writer.write_batch(batch if before.all() else batch.filter(before))
            later.append(batch.filter((numbers > latest) & (numbers % every == 0)))
    parquet.write_table(pa.Table.from_batches(later), f"{name}-later.parquet")
    return {"seconds": time.perf_counter() - started, "peak_mb": own_peak_mb()}


def answers(path: str, log: str) -> dict[str, Any]:
    """The exact lists come from the same model with its index taken away."""
    started = time.perf_counter()
    model = nextitem.load(path)
    figures: dict[str, Any] = {"loading_seconds": time.perf_counter() - started}
    requests = requests_from(nextitem.read(log), keep_reloads=False)
    rules = {"plain": {}, "one category": {"where": {"category": "Coffee"}}, "most": {"where": {"price": {"max": 400}}}}

    def lists() -> dict[str, list[set[str]]]:
        return {
            name: [
                {each.item_id for each in model.recommend(asked, **rule).items}
                for asked in requests[: 300 if rule else None]
            ]
            for name, rule in rules.items()
        }

    timed = {
        name: latency(lambda asked, rule=rule: model.recommend(asked, **rule), requests) for name, rule in rules.items()
    }
    found, model.ranker.scorer.panel.network.index = lists(), None
    for name, exact in lists().items():
        timed[name]["recall"] = statistics.mean(len(a & b) / len(b) for a, b in zip(found[name], exact, strict=True))
    return figures | timed.pop("plain") | {"with rules": timed, "exact": latency(model.recommend, requests[:200])}


def indexes(path: str, log: str) -> dict[str, Any]:
    """On a random part of the network's items, since a graph is slow to build. Shortlists are scored exactly."""
    import faiss
    import torch
    from usearch.index import Index

    from nextitem.neural.approximate import _widened
    from nextitem.neural.logits import Products, tuned_index
    from nextitem.neural.network import Encoding
    from nextitem.neural.table import ItemTable

    model = nextitem.load(path)
    network, later = model.ranker.scorer.panel.network, nextitem.read(log).sessions_in(model.ids)
    queries = Cases.of(later, keep_reloads=False).sample(_REQUESTS).prefixes.queries(50)
    sessions = torch.from_numpy(network.products(queries.take(np.flatnonzero(queries.lengths))).sessions)
    chosen = np.sort(np.random.default_rng(0).permutation(len(network.table.vectors))[:_COMPARED_ITEMS])
    table = ItemTable(network.table.vectors[chosen], network.table.bias[chosen])
    tuning, asked = (Products.of(Encoding(part), table) for part in sessions.chunk(2))
    exact = table.logits(torch.from_numpy(asked.sessions)).topk(20).indices.numpy()

    def measured(search: Any, rows: np.ndarray) -> dict[str, float]:
        best, listed = Ranking.empty(len(rows), 20), np.full((len(rows), 400), -1, np.int32)
        for row, query in enumerate(rows):
            found = search(query)
            listed[row, : len(found)] = found
        asked.select_among(best, Allowed.everything(len(rows)), listed)
        return latency(search, rows) | {"recall": float((best.items[:, :, None] == exact[:, None]).any(1).mean())}

    started = time.perf_counter()
    cells, _ = tuned_index(tuning, table)
    built = {"build_seconds": time.perf_counter() - started, "mb": (cells.codes.nbytes + cells.items.nbytes) / 1e6}
    figures = {
        "FAISS, cells and codes": built | measured(lambda query: cells.search(query[None], 400)[0], asked.sessions)
    }

    vectors, rows = _widened(table.arrays[0], table.arrays[1] / cells.scale), _widened(asked.sessions, cells.scale)
    graph = Index(ndim=vectors.shape[1], metric="ip", dtype="f16")
    built = {"build_seconds": seconds_of(graph.add, None, vectors), "mb": graph.serialized_length / 1e6}
    for effort in (400, 1600):
        graph.expansion_search = effort
        figures[f"USearch, graph, effort {effort}"] = built | measured(
            lambda query: graph.search(query, 400).keys, rows
        )
    return figures | {"items": len(chosen), "versions": {"faiss": faiss.__version__, "usearch": version("usearch")}}


def read_mapped(log: str) -> dict[str, Any]:
    """Every long array goes to a file. Pages of those count as resident too, but the system can take them back."""
    mapped.memory_left, own = lambda: 0, [0]

    def watch() -> None:
        while True:
            memory = psutil.Process().memory_info()
            own.append(memory.rss - memory.shared)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    return {
        "seconds": seconds_of(nextitem.read, log),
        "peak_mb": own_peak_mb(),
        "peak_mb_outside_files": max(own) / 1e6,
    }


def steps(catalogues: list[int]) -> dict[str, Any]:
    """The median milliseconds of `attention` with SCL. The catalogues take turns, so that all meet the same machine."""
    trainers, times = [], {str(size): [] for size in catalogues}
    for size in catalogues:
        log = nextitem.read(nextitem.simulate(200_000, size).select(["session_id", "item_id"]))
        every_item = log.ids._replace(items=Vocabulary(list(map(str, range(size)))))
        places = np.random.default_rng(0).permutation(size).astype(np.int32)  # so that the rows used lie all over
        sessions = replace(log.sessions, items=places[log.sessions.items])
        trainers.append(training("attention", replace(log, sessions=sessions, ids=every_item), {}))
    for _ in range(10):
        for (trainer, batches), own in zip(trainers, times.values(), strict=True):
            for _ in range(20):
                started = time.perf_counter()
                trainer.step(*next(batches))
                own.append(1000 * (time.perf_counter() - started))
    return {size: statistics.median(own[40:]) for size, own in times.items()}


if __name__ == "__main__":
    answer(write_shop, answers, indexes, read_mapped, steps)
