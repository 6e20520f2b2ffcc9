"""Alignment and uniformity (Wang & Isola, ICML 2020), both on unit vectors. Lower is better for each."""

import math

import torch
from torch import Tensor

from nextitem.neural.layers.fast import unit
from nextitem.neural.losses.scl import similarity_blocks

_MAX_ITEMS = 4096


def alignment(sessions: Tensor, targets: Tensor) -> float:
    """The mean of ‖s − x_target‖² over pairs of rows."""
    return float((unit(sessions) - unit(targets)).square().sum(1).mean())


def uniformity(items: Tensor) -> float:
    """ln of the mean of exp(−2‖x_i − x_j‖²) over pairs i ≠ j, within a fixed sample where there are many items."""
    sample = torch.randperm(len(items), generator=torch.Generator().manual_seed(0))[:_MAX_ITEMS]
    if len(sample) < 2:
        return 0.0
    total = sum(float(block.sub_(4).exp_().sum()) for _, block in similarity_blocks(unit(items[sample]), 4))
    return math.log(total / (len(sample) * (len(sample) - 1)))
