"""The one training loop."""

import math
import time

import numpy as np
import torch

from nextitem.core.errors import NextItemError
from nextitem.core.scorer import Run, TrainingData
from nextitem.core.sessions import Cases
from nextitem.neural.batch import Batch, Targets
from nextitem.neural.device import keep_freed_memory, memory_of
from nextitem.neural.losses.scl import SCLLoss
from nextitem.neural.negatives import NegativeSampler
from nextitem.neural.network import Network
from nextitem.neural.optimiser import Optimiser

_CHECK_EVERY = 100  # steps between looks at the loss, each of which makes a GPU wait
_SILENT = Run()
_LIMITS = {"the loss": 1e6, "a weight": 1e3}


class Trainer:
    """Takes steps on a network. How many and how fast is the schedule's business."""

    def __init__(
        self,
        network: Network,
        data: TrainingData,
        random: np.random.Generator,
        scl_weight: float,
        negatives: int | None = None,
    ) -> None:
        keep_freed_memory()
        config = network.config
        self.network, self.scl_weight = network, scl_weight
        self.batch_size = _batch_size(len(data.cases)) if config.batch_size == "auto" else config.batch_size
        self._device = network.embedding.weight.device
        self._random, self._keep_reloads = random, data.keep_reloads
        self._optimiser = Optimiser(network)
        count = config.negatives if negatives is None else negatives
        self._negatives = NegativeSampler(data.item_counts, count, config.negative_power, self._device)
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
    ) -> float:
        """One pass over `cases`, while the rates go linearly between two multiples of their settings. The mean loss.

        Where the run's deadline comes sooner than the last case, the rates follow the clock and the pass ends there.
        """
        self.network.train(training)
        total, done, started = torch.zeros((), device=self._device), 0, time.monotonic()
        with run.progress.task(name, len(cases)) as advance:
            for number, (batch, chosen) in enumerate(self.network.batches(cases, self.batch_size, self._random), 1):
                way = max((done + len(chosen) / 2) / len(cases), run.spent_since(started) if done else 0)
                if way >= 1:
                    break
                total += self.step(batch, chosen, float(np.interp(way, (0, 1), paces))) * len(chosen)
                done += len(chosen)
                advance(len(chosen))
                if number % _CHECK_EVERY == 0:
                    _check("the loss", float(total) / done)
        largest = torch.stack([weight.detach().abs().max() for weight in self.network.parameters() if weight.numel()])
        _check("a weight", float(largest.max()))  # saturated gates and unit vectors can hide this from the loss
        return _check("the loss", float(total) / done)

    def snapshot(self) -> list[torch.Tensor]:
        """A copy of everything that steps change."""
        return [tensor.clone() for tensor in self._optimiser.tensors()]

    def restore(self, snapshot: list[torch.Tensor]) -> None:
        for tensor, saved in zip(self._optimiser.tensors(), snapshot, strict=True):
            tensor.copy_(saved)

    def step(self, batch: Batch, cases: Cases, pace: float = 1.0) -> torch.Tensor:
        loss = self.loss(batch, cases)
        loss.backward()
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


def _batch_size(cases: int) -> int:
    return int(np.clip(2 ** math.floor(math.log2(max(cases, 1) / 100)), 32, 1024))


def _check(name: str, value: float) -> float:
    if not abs(value) < _LIMITS[name]:
        raise NextItemError(f"Training diverged: {name} became {value:.3g}. Lower learning_rate and embedding_rate.")
    return value
