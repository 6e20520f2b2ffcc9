"""Drawing the negatives that a step's cases share."""

import numpy as np
import torch

from nextitem.neural.batch import Negatives
from nextitem.neural.device import to_device


class NegativeSampler:
    """Draws `count` items with probability q ∝ count^power, or gives all items when that is no more.

    An item drawn c times gets the weight c / (count · q), so the weighted sum of any quantity over the draws is an
    unbiased estimate of its sum over the catalogue: the log-probability correction. One draw falls in each of `count`
    equal slices of the probability mass, which lowers the variance and yields the items in order.
    """

    def __init__(self, item_counts: np.ndarray, count: int, power: float, device: torch.device) -> None:
        self._count, self._device = count, device
        self._everything = None
        if not 0 < count < len(item_counts):
            items = torch.arange(len(item_counts), device=device)
            self._everything = Negatives(items, torch.zeros(len(items), device=device))
        mass = np.maximum(item_counts, 1.0) ** power
        self._expected = mass * (count / mass.sum())
        self._upper_bounds = self._expected.cumsum()[:-1]

    def draw(self, random: np.random.Generator) -> Negatives:
        if self._everything is not None:
            return self._everything
        drawn = np.searchsorted(self._upper_bounds, np.arange(self._count) + random.random(self._count))
        items, times = np.unique(drawn, return_counts=True)
        log_weights = np.log(times / self._expected[items]).astype(np.float32)
        return Negatives(to_device(items, self._device), to_device(log_weights, self._device))
