"""Fitting a network's `calibration` on the validation cases, with everything else held still."""

import numpy as np

from nextitem.core.scorer import Run, TrainingData
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.network import Network
from nextitem.neural.trainer import Trainer

# A small sample mostly misses a session's closest items, and that bias is one of the things to be corrected here.
_NEGATIVES = 65_536
_PACE = 3.0
_STEPS, _SMALLEST_BATCH = 100, 32
_MAX_CASES = 40_000


def calibrate(network: Network, data: TrainingData, run: Run) -> None:
    """A single pass, so that the part cannot learn the cases by heart."""
    part = network.calibration()
    if part is None or data.validation is None:
        return
    cases = data.validation.sample(_MAX_CASES)
    answerable = cases.prefixes.queries(network.config.max_length).lengths > 0
    cases = cases[np.flatnonzero(answerable & (cases.targets != UNKNOWN))]
    if not len(cases):
        return
    trainer = Trainer(network, data, np.random.default_rng(run.seed), scl_weight=0, negatives=_NEGATIVES)
    trainer.batch_size = max(len(cases) // _STEPS, _SMALLEST_BATCH)
    network.requires_grad_(False)
    part.requires_grad_(True)
    trainer.train(cases, (_PACE, 0), run, "Calibrating", training=False)
    network.requires_grad_(True)
