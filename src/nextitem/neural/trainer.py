"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch

from nextitem.core.errors import NextItemError
from nextitem.core.scorer import Run, TrainingData
from nextitem.core.sessions import Cases
from nextitem.core.team import Team
from nextitem.neural import together
from nextitem.neural.batch import Batch, Targets
from nextitem.neural.device import keep_freed_memory, memory_of, seed_torch
from nextitem.neural.losses.scl import SCLLoss
from nextitem.neural.negatives import NegativeSampler
from nextitem.neural.network import Network
from nextitem.neural.optimiser import Optimiser

_STRETCH = 100  # steps between looks at the loss, each of which makes a GPU wait
_SILENT, _ALONE = Run(), Team()
_LIMITS = {"the loss": 1e6, "a weight": 1e3}


class Place(NamedTuple):
    """How far a pass has come. All that is random follows from its first two fields and the trainer's seed."""

    epoch: int = 0
    step: int = 0
    cases: int = 0
    loss: float = 0.0  # summed over them


_START = Place()


class Trainer:
    """Takes steps on a network. How many and how fast is the schedule's business."""

    def __init__(
        self,
        network: Network,
        data: TrainingData,
        random: np.random.Generator,
        scl_weight: float,
        negatives: int | None = None,
        team: Team = _ALONE,
    ) -> None:
        keep_freed_memory()
        config = network.config
        self.network, self.scl_weight, self._team = network, scl_weight, team
        self.batch_size = _batch_size(len(data.cases)) if config.batch_size == "auto" else config.batch_size
        self._device = network.embedding.weight.device
        self._random, self._seed, self._keep_reloads = random, int(random.integers(2**63)), data.keep_reloads
        self._optimiser = Optimiser(network)
        drawn = config.negatives if negatives is None else negatives
        self._negatives = NegativeSampler(data.item_counts, drawn, config.negative_power, self._device)
        self._scl = SCLLoss(**config.scl.model_dump(exclude={"weight"}))
        needed = self._scl.bytes_needed(data.sizes.items, config.dim)
        if scl_weight and needed > memory_of(self._device):
            raise NextItemError(
                f"SCL's {config.scl.form} form would take about {needed / 1e9:,.0f} GB for {data.sizes.items:,} items, "
                f"and the {self._device.type} has {memory_of(self._device) / 1e9:,.0f} GB. Lower scl.neighbours or "
                "scl.sample, or set scl.form=sampled."
            )

    def train(
        self,
        cases: Cases,
        paces: tuple[float, float] = (1, 1),
        run: Run = _SILENT,
        name: str = "Training",
        training: bool = True,
        start: Place = _START,
        reached: Callable[[Place], None] = lambda place: None,
    ) -> float:
        """One pass over `cases`, while the rates go linearly between two multiples of their settings. The mean loss.

        Where the run's deadline comes sooner than the last case, the rates follow the clock and the pass ends there.
        `reached` is told of each place from which a pass can `start` again, given the `tensors` and buffers there.
        """
        self.network.train(training)
        total, done, started = torch.tensor(start.loss, device=self._device), start.cases, time.monotonic()
        # Between two stretches nothing is carried over but tensors, so one ends where SCL searches afresh.
        stretch = self._scl.config.search_every if self._scl.config.form == "knn" else _STRETCH
        with run.progress.task(name, len(cases)) as advance:
            advance(done)
            for step, (batch, chosen, size) in enumerate(self._batches(cases, start), start.step):
                way = max((done + size / 2) / len(cases), run.spent_since(started) if done else 0)
                if way >= 1:
                    break
                if step % stretch == 0:
                    if step > start.step:
                        _check("the loss", float(total) / done)
                        reached(Place(start.epoch, step, done, float(total)))
                    self._begin_stretch(start.epoch, step)
                total += self.step(batch, chosen, float(np.interp(way, (0, 1), paces))) * size
                done += size
                advance(size)
        ends = [torch.stack(weight.detach().aminmax()) for weight in self.network.parameters() if weight.numel()]
        _check("a weight", float(torch.cat(ends).abs().max()))  # saturated gates and unit vectors hide this from a loss
        return _check("the loss", float(total) / done)

    def tensors(self) -> list[torch.Tensor]:
        """The weights and the optimiser's memory."""
        return self._optimiser.tensors()

    def snapshot(self) -> list[torch.Tensor]:
        return [tensor.clone() for tensor in self.tensors()]

    def restore(self, snapshot: list[torch.Tensor]) -> None:
        for tensor, saved in zip(self.tensors(), snapshot, strict=True):
            tensor.copy_(saved)

    def step(self, batch: Batch, cases: Cases, pace: float = 1.0) -> torch.Tensor:
        loss = self.loss(batch, cases)
        loss.backward()
        if self._team.size > 1:
            loss = together.average(self.network, loss)
        self._optimiser.step(pace)
        return loss.detach()

    def loss(self, batch: Batch, cases: Cases) -> torch.Tensor:
        network, prefixes = self.network, cases.prefixes
        barred = (
            None if self._keep_reloads else batch.tensor(prefixes.sessions.items[prefixes.ends - 1].astype(np.int64))
        )
        targets = Targets(batch.tensor(cases.targets.astype(np.int64)), self._negatives.draw(self._random), barred)
        network.propagate()
        loss = network.loss(batch, targets)
        if self.scl_weight:
            loss = loss + self.scl_weight * self._scl.of_rows(network.item_vectors, network.sizes.items, self._device)
        return loss

    def _batches(self, cases: Cases, start: Place) -> Iterator[tuple[Batch, Cases, int]]:
        """From `start` on, each with the number of cases that its step stands for."""
        network, team = self.network, self._team
        random, buffers = np.random.default_rng([self._seed, team.rank, start.epoch]), dict(network.named_buffers())
        if team.size == 1:
            batches = ((*pair, len(pair[1])) for pair in network.batches(cases, self.batch_size, random))
        else:  # Every member takes the same number of steps, so one whose share runs out begins it again.
            own, size = together.share_of(cases, team), math.ceil(self.batch_size / team.size)
            whole = min(self.batch_size, len(cases))
            batches = ((*pair, whole) for _ in count() for pair in network.batches(own, size, random))
        if start.step:
            next(islice(batches, start.step - 1, None))
            network.set_buffers(buffers)  # which the start of a pass may have cleared
        return batches

    def _begin_stretch(self, epoch: int, step: int) -> None:
        self._random = np.random.default_rng([self._seed, self._team.rank, epoch, step + 1])
        seed_torch(int(self._random.integers(2**63)), self._device)
        self._scl.forget_neighbours()


def _batch_size(cases: int) -> int:
    return int(np.clip(2 ** math.floor(math.log2(max(cases, 1) / 100)), 32, 1024))


def _check(name: str, value: float) -> float:
    if not abs(value) < _LIMITS[name]:
        raise NextItemError(f"Training diverged: {name} became {value:.3g}. Lower learning_rate and embedding_rate.")
    return value
