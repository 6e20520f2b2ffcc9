"""How long and how fast a network trains, decided on validation data.

Epochs run at full rates while validation quality rises. A closing epoch then starts from the best of them and lets the
rates fall to zero. Nothing has to be known in advance, and several closing epochs can be tried from one start.
"""

import hashlib
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from nextitem.core.scorer import Run, State, TrainingData
from nextitem.neural import together
from nextitem.neural.calibration import calibrate
from nextitem.neural.network import Network
from nextitem.neural.trainer import Place, Trainer

_MIN_GAIN = 0.005  # relative, for an epoch to count as progress
_PATIENCE_STEPS = 250
_FIRST_WEIGHT, _WEIGHT_FACTOR, _MAX_WEIGHT = 1.0, 4.0, 64.0
_MAX_REPEATS = 4
_REPLAY = 20  # old cases for each new one, at most

type Point = dict[str, float]  # an epoch's "loss" and validation "ndcg@20"


@dataclass
class _Course:
    """What has happened so far. With the tensors, it settles all that follows, so it is what a checkpoint holds."""

    curve: list[Point] = field(default_factory=list)  # of the epochs at full rates
    kept: int = 0  # how many of them lead up to the start of a closing epoch
    best: float = -1.0
    stale_steps: float = 0.0
    weights: list[float] = field(default_factory=list)  # SCL's, in each closing epoch
    closings: list[Point] = field(default_factory=list)

    @property
    def winner(self) -> int:
        return int(np.argmax([point.get("ndcg@20", 0) for point in self.closings]))


def fit(
    network: Network, data: TrainingData, run: Run, quality: Callable[[], float] | None, key: str = ""
) -> dict[str, Any]:
    """Trains `network` in place, and returns the notes. `quality` gives its validation NDCG@20 as it stands.

    `key` names the checkpoint to keep, and to go on from.
    """
    return _Schedule(network, data, run, quality, key).follow()


def key_of(network: type[Network], data: TrainingData, config: Any, run: Run) -> str:
    """A checksum of all that a fit depends on."""
    facts = [version("nextitem"), network.__name__, config.model_dump_json(), run.seed, run.team.size]
    digest = hashlib.sha256(repr([*facts, data.sizes, data.keep_reloads, data.target]).encode())
    held_out = [] if data.validation is None else [data.validation.prefixes.ends, data.validation.targets]
    for array in [*data.sessions.to_arrays().values(), *held_out]:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


class _Schedule:
    def __init__(
        self, network: Network, data: TrainingData, run: Run, quality: Callable[[], float] | None, key: str
    ) -> None:
        self._network, self._data, self._run, self._quality, self._key = network, data, run, quality, key
        config = self._config = network.config
        self._first_weight = _FIRST_WEIGHT if config.scl.weight == "auto" else config.scl.weight
        self._trainer = Trainer(network, data, np.random.default_rng(run.seed), self._first_weight, team=run.team)
        self._passes = max(config.max_events // len(data.sessions.items), 1)
        self._course, self._place = _Course(), Place()
        self._snapshots: dict[str, list[torch.Tensor]] = {}  # the "start" of closing epochs, and the best "closed"
        self._seconds = 0.0  # that the latest epoch took

    def follow(self) -> dict[str, Any]:
        self._resume()
        course, trainer, snapshots = self._course, self._trainer, self._snapshots
        while self._goes_on():
            course.curve.append(self._epoch(f"Epoch {len(course.curve) + 1}"))
            value = course.curve[-1].get("ndcg@20", 0)
            if len(course.curve) < self._config.least_epochs or self._quality is None:
                course.best = -1.0
            improved = value > course.best * (1 + _MIN_GAIN)
            course.stale_steps = 0 if improved else course.stale_steps + len(self._data.cases) / trainer.batch_size
            if value >= course.best:
                course.best, course.kept, snapshots["start"] = value, len(course.curve), trainer.snapshot()
            self._reached(Place())

        while (weight := self._next_weight()) is not None:
            if not self._place.step and "start" in snapshots:
                trainer.restore(snapshots["start"])
            elif not self._place.step and self._climbs:
                snapshots["start"] = trainer.snapshot()
            trainer.scl_weight = weight
            name = f"Closing epoch with SCL weight {weight:g}" if weight else "Closing epoch"
            course.closings.append(self._epoch(name, closing=True))
            course.weights.append(weight)
            if self._climbs and course.winner == len(course.closings) - 1:
                snapshots["closed"] = trainer.snapshot()
            self._reached(Place())
        if "closed" in snapshots:
            trainer.restore(snapshots["closed"])
        curve = [*course.curve[: course.kept], course.closings[course.winner]]
        return {"epochs": len(curve), "scl.weight": course.weights[course.winner], "curve": curve}

    @property
    def _climbs(self) -> bool:
        """Whether there are passes to spare for other weights of SCL, and a way to choose among them."""
        spare = self._passes > len(self._course.curve) + 1
        return spare and self._config.scl.weight == "auto" and self._quality is not None

    def _goes_on(self) -> bool:
        course = self._course
        if self._place.step or course.closings:
            return bool(self._place.epoch)
        more = len(course.curve) < min(self._config.epochs, self._passes) - 1
        return more and course.stale_steps < _PATIENCE_STEPS and self._run.seconds_left > 2.4 * self._seconds

    def _next_weight(self) -> float | None:
        """Raises SCL's weight for as long as that helps, or else tries a lower one."""
        course = self._course
        if not course.weights:
            return self._first_weight
        spent = len(course.curve) + len(course.weights) >= self._passes
        if not self._climbs or spent or self._run.seconds_left < 1.2 * self._seconds:
            return None
        best, latest = course.weights[course.winner], course.weights[-1]
        if best == latest and _FIRST_WEIGHT <= best < _MAX_WEIGHT:
            return best * _WEIGHT_FACTOR
        return _FIRST_WEIGHT / _WEIGHT_FACTOR if best == _FIRST_WEIGHT < latest else None

    def _epoch(self, name: str, closing: bool = False) -> Point:
        """Closing epochs are all numbered 0, so that they see the same batches and differ only in SCL's weight."""
        data, run, started = self._data, self._run, time.monotonic()
        start = self._place._replace(epoch=0 if closing else len(self._course.curve) + 1)
        cases, paces, share = (data.closing_cases, (1, 0), 0.8) if closing else (data.cases, (1, 1), 0.45)
        point = {"loss": self._trainer.train(cases, paces, run.share(share), name, start=start, reached=self._reached)}
        if self._quality is not None:
            if closing:
                calibrate(self._network, data, run.share(0.6))
            point["ndcg@20"] = together.leaders(self._quality(), run.team)
            run.progress.say(f"{name}: loss {point['loss']:.3f}, validation NDCG@20 {point['ndcg@20']:.2%}")
        self._seconds = time.monotonic() - started
        return point

    def _reached(self, place: Place) -> None:
        self._place = place
        if self._run.checkpoints.due():
            groups = {"now": self._trainer.tensors(), **self._snapshots}
            parts = {name: _state_of(dict(enumerate(tensors))) for name, tensors in groups.items()}
            parts["buffers"] = _state_of(dict(self._network.named_buffers()))
            self._run.checkpoints.save(self._key, State({"course": asdict(self._course), "place": place}, parts=parts))

    def _resume(self) -> None:
        state = together.leaders(self._run.checkpoints.load(self._key), self._run.team)
        if state is None:
            return
        device = self._network.embedding.weight.device
        groups = {
            name: {key: torch.tensor(array, device=device) for key, array in part.arrays.items()}
            for name, part in state.parts.items()
        }
        self._network.set_buffers(groups.pop("buffers"))
        self._trainer.restore(list(groups.pop("now").values()))
        self._snapshots = {name: list(tensors.values()) for name, tensors in groups.items()}
        self._course, self._place = _Course(**state.values["course"]), Place(*state.values["place"])
        done = len(self._course.curve) + len(self._course.closings)
        self._run.progress.say(f"Resuming from a checkpoint, after {done} epochs and {self._place.step:,} steps.")


def _state_of(tensors: dict[Any, torch.Tensor]) -> State:
    return State(arrays={str(name): tensor.numpy(force=True) for name, tensor in tensors.items()})


def catch_up(network: Network, data: TrainingData, known_sessions: int, run: Run, notes: dict[str, Any]) -> None:
    """One more closing epoch, in which the sessions after `known_sessions` come several times.

    The older ones are replayed with them: a pass over new sessions alone costs about a point of HR@20.
    """
    cases = data.closing_cases
    first_new = int(np.searchsorted(cases.prefixes.rows, known_sessions))
    new = np.arange(first_new, len(cases))
    if not len(new):
        return
    repeats = min(math.ceil(notes["epochs"] / 2), _MAX_REPEATS, max(network.config.max_events // len(new), 1))
    old = np.arange(max(first_new - _REPLAY * len(new), 0), first_new)
    trainer = Trainer(network, data, np.random.default_rng(run.seed), notes["scl.weight"])
    trainer.train(cases[np.concatenate([old, np.tile(new, repeats)])], (1, 0), run, "Learning the newest sessions")
