"""The measurements of nextitem. Each runs in a process of its own, so that its peak memory is its own."""

import json
import statistics
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

import nextitem
from benchmarks.processes import own_peak_mb
from benchmarks.timing import StepClock, answer, latency, seconds_of
from nextitem.core.log import Log
from nextitem.core.ragged import row_of
from nextitem.core.scorer import Scorer, TrainingData
from nextitem.core.sessions import Cases
from nextitem.core.vocabulary import Vocabulary
from nextitem.registry import model_class, scorer_class

if TYPE_CHECKING:  # torch is imported on demand, so that it does not count towards the memory of counting models
    from nextitem.neural.batch import Batch
    from nextitem.neural.trainer import Trainer

_REQUESTS = 1000
_MADE_UP_USERS = 20_000


def export(events: str, requests: str) -> dict[str, Any]:
    """Writes Diginetica's training events for the peers, and the test prefixes that both sides will be asked."""
    log, test = nextitem.read("diginetica"), nextitem.read("diginetica:test")
    rows = zip(row_of(log.sessions.offsets).tolist(), log.ids.items.decode(log.sessions.items), strict=True)
    Path(events).write_text("session,item\n" + "".join(f"{session},{item}\n" for session, item in rows))
    Path(requests).write_text(json.dumps(requests_from(test)))
    return {}


def requests_from(test: Log, keep_reloads: bool = True) -> list[list[str]]:
    prefixes = Cases.of(test.sessions, keep_reloads).sample(_REQUESTS).prefixes
    return [
        test.ids.items.decode(test.sessions.items[a:b]) for a, b in zip(prefixes.starts, prefixes.ends, strict=True)
    ]


def limit() -> dict[str, Any]:
    from benchmarks.arithmetic import float32_limit

    return float32_limit()


def train(model: str, dataset: str, settings: dict[str, Any]) -> dict[str, Any]:
    import torch

    from benchmarks.arithmetic import DenseProducts

    trainer, batches = training(model, nextitem.read(dataset), settings)
    clock = StepClock()
    for batch, cases in batches:
        trainer.step(batch, cases)
        if clock.tick(len(cases)):
            break
    figures, counted = clock.figures() | {"peak_mb": own_peak_mb()}, 0
    with DenseProducts() as products:
        for batch, cases in islice(batches, 3):
            trainer.step(batch, cases)
            counted += len(cases)
    total = products.operations.total()
    return figures | {
        "gflops": total / counted * figures["cases_a_second"] / 1e9,
        "in_bfloat16": products.operations[torch.bfloat16] / total,
        "batch_size": trainer.batch_size,
        "settings": trainer.network.config.model_dump(mode="json"),
    }


def scl_cost(model: str) -> dict[str, Any]:
    """Steps with and without SCL take turns, so that both meet the same machine."""
    trainer, batches = training(model, nextitem.read("diginetica"), {})
    times: dict[float, list[float]] = {0.0: [], 1.0: []}
    for number in range(400):
        trainer.scl_weight = float(number % 2)
        times[trainer.scl_weight].append(1000 * seconds_of(lambda: trainer.step(*next(batches))))
    plain, with_scl = (statistics.median(each[20:]) for each in times.values())
    return {"step_ms": plain, "step_with_scl_ms": with_scl, "added": with_scl / plain - 1}


def save_model(model: str, path: str) -> dict[str, Any]:
    """A model of Diginetica at its default settings. A network gets 50 steps: its weights hardly change its speed."""
    log, options = _log_for(model, "diginetica"), {"keep_reloads": True, "progress": False, "device": "cpu"}
    if issubclass(model_class(model), Scorer):
        nextitem.train(log, model, **options).save(path)
        return {}
    shell = nextitem.train(log, "pop", **options)
    trainer, batches = training(model, log.grown_from(shell.ids), {})
    for batch, cases in islice(batches, 50):
        trainer.step(batch, cases)
    scorer = scorer_class(model)(trainer.network, {})
    facts = replace(shell.training, model=model, settings=scorer.config.model_dump(mode="json"))
    replace(shell, ranker=replace(shell.ranker, scorer=scorer), training=facts).save(path)
    return {}


def recommend(path: str, requests: str) -> dict[str, Any]:
    model = nextitem.load(path)
    return latency(lambda session: model.recommend(session, k=20), json.loads(Path(requests).read_text()))


def answer_test_split(path: str, dataset: str) -> dict[str, Any]:
    """Its prefixes one at a time, and then its sessions into a file."""
    model, test = nextitem.load(path), nextitem.read(f"{dataset}:test")
    figures = latency(lambda session: model.recommend(session, k=20), requests_from(test))
    seconds = seconds_of(lambda: nextitem.write_recommendations(model, test, "answers.parquet"))
    return figures | {"sessions_a_second": len(test.sessions) / seconds}


def evaluate(path: str) -> dict[str, Any]:
    """A tenth of the sessions goes first. Memory is flat if all of them then need little more."""
    started = perf_counter()
    model = nextitem.load(path)
    loaded = perf_counter() - started
    test = _log_for(model.training.model, "diginetica:test")
    nextitem.evaluate(model, test.take(np.arange(len(test.sessions) // 10)))
    tenth, started = own_peak_mb(), perf_counter()
    cases = nextitem.evaluate(model, test).cases
    return {
        "cases": cases,
        "seconds": perf_counter() - started,
        "loading_seconds": loaded,
        "peak_mb": own_peak_mb(),
        "peak_mb_at_a_tenth": tenth,
        "made_up_users": len(model.ids.users),
    }


def _log_for(model: str, name: str) -> Log:
    """Diginetica has no users, so for a model that needs them the sessions are dealt out to made-up ones."""
    log = nextitem.read(name)
    if not scorer_class(model).needs_users:
        return log
    users = np.arange(len(log.sessions), dtype=np.int32) % _MADE_UP_USERS
    ids = log.ids._replace(users=Vocabulary([str(user) for user in range(users.max() + 1)]))
    return replace(log, sessions=replace(log.sessions, users=users), ids=ids)


def training(model: str, log: Log, settings: dict[str, Any]) -> "tuple[Trainer, Iterator[tuple[Batch, Cases]]]":
    """A trainer as `train` sets it up, and batches without end."""
    from nextitem.neural.trainer import Trainer

    data, random = TrainingData(log.sessions, log.ids.sizes, keep_reloads=True), np.random.default_rng(0)
    config = model_class(model).Config.parse(settings)
    network = model_class(model)(config, data.sizes)
    network.prepare(data)
    trainer = Trainer(network.train(), data, random, 1.0 if config.scl.weight == "auto" else config.scl.weight)

    def batches() -> "Iterator[tuple[Batch, Cases]]":
        while True:
            yield from network.batches(data.cases, trainer.batch_size, random)

    return trainer, batches()


if __name__ == "__main__":
    answer(export, limit, train, scl_cost, save_model, recommend, answer_test_split, evaluate)
