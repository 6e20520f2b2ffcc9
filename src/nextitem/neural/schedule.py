"""How long and how fast a network trains, decided on validation data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nextitem.core.scorer import Run, TrainingData
from nextitem.neural.network import Network
from nextitem.neural.trainer import Trainer

_MIN_GAIN = 0.005
_PATIENCE_STEPS = 250


def fit(network: Network, data: TrainingData, run: Run, quality: Callable[[], float] | None) -> dict[str, Any]:
    config = network.config
    weight = 1.0 if config.scl.weight == "auto" else config.scl.weight
    trainer = Trainer(network, data, np.random.default_rng(run.seed), weight)
    curve: list[dict[str, float]] = []
    best, stale = -1.0, 0
    for epoch in range(1, config.epochs + 1):
        last = epoch == config.epochs or stale * len(data.cases) >= _PATIENCE_STEPS * trainer.batch_size
        with run.progress.task(f"Epoch {epoch}", len(data.cases)) as advance:
            loss = trainer.train(data.cases, (1, 0 if last else 1), advance)
        if quality is not None:
            value = quality()
            curve.append({"loss": loss, "ndcg@20": value})
            run.progress.say(f"Epoch {epoch}: loss {loss:.3f}, validation NDCG@20 {value:.2%}")
            best, stale = (value, 0) if value > best * (1 + _MIN_GAIN) else (best, stale + 1)
        if last:
            break
    return {"epochs": epoch, "scl.weight": weight, "curve": curve}


def catch_up(network: Network, data: TrainingData, known_sessions: int, run: Run, notes: dict[str, Any]) -> None:
    trainer = Trainer(network, data, np.random.default_rng(run.seed), notes["scl.weight"])
    new = int((data.cases.prefixes.rows >= known_sessions).sum())
    cases = data.cases[max(len(data.cases) - 3 * new, 0) :]
    with run.progress.task("Learning the newest sessions", len(cases)) as advance:
        trainer.train(cases, (0.5, 0), advance)
