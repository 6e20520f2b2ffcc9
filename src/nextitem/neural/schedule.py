"""How long and how fast a network trains, decided on validation data.

Epochs run at full rates while validation quality rises. A closing epoch then starts from the best of them and lets the
rates fall to zero. Nothing has to be known in advance, and several closing epochs can be tried from one start.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from nextitem.core.scorer import Run, TrainingData
from nextitem.neural.calibration import calibrate
from nextitem.neural.network import Network
from nextitem.neural.trainer import Trainer

_MIN_GAIN = 0.005  # relative, for an epoch to count as progress
_PATIENCE_STEPS = 250
_FIRST_WEIGHT, _WEIGHT_FACTOR, _MAX_WEIGHT = 1.0, 4.0, 64.0
_MAX_REPEATS = 4
_REPLAY = 20  # old cases for each new one, at most


def fit(network: Network, data: TrainingData, run: Run, quality: Callable[[], float] | None) -> dict[str, Any]:
    """Trains `network` in place, and returns the notes. `quality` gives its validation NDCG@20 as it stands."""
    config = network.config
    weight = first_weight = _FIRST_WEIGHT if config.scl.weight == "auto" else config.scl.weight
    trainer = Trainer(network, data, np.random.default_rng(run.seed), weight)
    seconds = 0.0  # that the latest epoch took

    def epoch(name: str, closing: bool = False) -> dict[str, float]:
        nonlocal seconds
        started = time.monotonic()
        cases = data.closing_cases if closing else data.cases
        point = {"loss": trainer.train(cases, (1, 0 if closing else 1), run.share(0.8 if closing else 0.45), name)}
        if quality is not None:
            if closing:
                calibrate(network, data, run.share(0.6))
            point["ndcg@20"] = quality()
            run.progress.say(f"{name}: loss {point['loss']:.3f}, validation NDCG@20 {point['ndcg@20']:.2%}")
        seconds = time.monotonic() - started
        return point

    if quality is None:
        count = config.epochs
        curve = [epoch(f"Epoch {number}", closing=number == count) for number in range(1, count + 1)]
        return {"epochs": count, "scl.weight": weight, "curve": curve}

    curve, start, kept = [], trainer.snapshot(), 0
    best, stale_steps = -1.0, 0.0
    while len(curve) < config.epochs - 1 and stale_steps < _PATIENCE_STEPS and run.seconds_left > 2.4 * seconds:
        curve.append(epoch(f"Epoch {len(curve) + 1}"))
        value = curve[-1]["ndcg@20"]
        if len(curve) < config.least_epochs:
            best = -1.0
        stale_steps = 0 if value > best * (1 + _MIN_GAIN) else stale_steps + len(data.cases) / trainer.batch_size
        if value >= best:
            best, start, kept = value, trainer.snapshot(), len(curve)

    def close(weight: float) -> dict[str, float]:
        if weight != first_weight and run.seconds_left < 1.2 * seconds:
            return {"ndcg@20": -1}
        trainer.restore(start)
        trainer.scl_weight = weight
        return epoch(f"Closing epoch with SCL weight {weight:g}" if weight else "Closing epoch", closing=True)

    closed = close(weight)
    if config.scl.weight == "auto":
        weight, closed = _climb(trainer, close, closed)
    return {"epochs": kept + 1, "scl.weight": weight, "curve": [*curve[:kept], closed]}


def _climb(
    trainer: Trainer, close: Callable[[float], dict[str, float]], closed: dict[str, float]
) -> tuple[float, dict[str, float]]:
    """Raises the SCL weight for as long as that helps, or else tries a lower one. Leaves the best network in place."""
    weight, state = _FIRST_WEIGHT, trainer.snapshot()

    def improves(candidate: float) -> bool:
        nonlocal weight, closed, state
        point = close(candidate)
        if point["ndcg@20"] <= closed["ndcg@20"]:
            return False
        weight, closed, state = candidate, point, trainer.snapshot()
        return True

    while weight < _MAX_WEIGHT and improves(weight * _WEIGHT_FACTOR):
        pass
    if weight == _FIRST_WEIGHT:
        improves(weight / _WEIGHT_FACTOR)
    trainer.restore(state)
    return weight, closed


def catch_up(network: Network, data: TrainingData, known_sessions: int, run: Run, notes: dict[str, Any]) -> None:
    """One more closing epoch, in which the sessions after `known_sessions` come several times.

    The older ones are replayed with them: a pass over new sessions alone costs about a point of HR@20.
    """
    cases = data.closing_cases
    first_new = int(np.searchsorted(cases.prefixes.rows, known_sessions))
    new = np.arange(first_new, len(cases))
    if not len(new):
        return
    old = np.arange(max(first_new - _REPLAY * len(new), 0), first_new)
    cases = cases[np.concatenate([old, np.tile(new, min(math.ceil(notes["epochs"] / 2), _MAX_REPEATS))])]
    trainer = Trainer(network, data, np.random.default_rng(run.seed), notes["scl.weight"])
    trainer.train(cases, (1, 0), run, "Learning the newest sessions")
