"""The learned ranker: a small network on the features."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextitem.core.scorer import Run, State
from nextitem.neural.listwise import Lists, fit_layers, run_layers
from nextitem.rerank.sources import MAIN

_LOGIT_COLUMN = 1  # of the main network's block
_BLOCK_PAIRS = 50_000


@dataclass(frozen=True, eq=False)
class Judge:
    blocks: list[str]  # [columns] the block that each belongs to
    means: np.ndarray  # [columns]
    scales: np.ndarray  # [columns] 1 / the deviation
    prior: np.ndarray  # [columns] the linear part, which makes the network a correction to the main network's logit
    layers: list[np.ndarray]

    @classmethod
    def fit(cls, lists: Lists, blocks: list[str], optional: list[str], epochs: int, run: Run) -> Self:
        """Standardises the features of `lists` in place."""
        sample = lists.features[:: 1 + len(lists.features) // _BLOCK_PAIRS].astype(np.float32)
        means, scales = sample.mean(0), 1 / np.maximum(sample.std(0), 0.15)
        for start in range(0, len(lists.features), _BLOCK_PAIRS):
            part = lists.features[start : start + _BLOCK_PAIRS]
            part[:] = (part - means) * scales
        prior = (np.arange(len(blocks)) == blocks.index(MAIN) + _LOGIT_COLUMN) / scales
        groups = np.array(optional, str)[:, None] == np.array(blocks)
        return cls(blocks, means, scales, prior, fit_layers(lists, prior, groups, epochs, run))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """[pairs, columns] → [pairs] float32"""
        values = (features - self.means) * self.scales
        return np.einsum("pc,c->p", values, self.prior) + run_layers(self.layers, values)

    def without(self, names: list[str]) -> tuple[Self, np.ndarray]:
        """The judge that takes those blocks to be at their means, and the columns that it still needs."""
        kept = np.flatnonzero(~np.isin(self.blocks, names))
        blocks, layers = [self.blocks[column] for column in kept], [self.layers[0][kept], *self.layers[1:]]
        return type(self)(blocks, self.means[kept], self.scales[kept], self.prior[kept], layers), kept

    def state(self) -> State:
        arrays = {"means": self.means, "scales": self.scales, "prior": self.prior}
        layers = State(arrays={str(number): layer for number, layer in enumerate(self.layers)})
        return State({"blocks": self.blocks}, arrays, {"layers": layers})

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls(state.values["blocks"], layers=list(state.parts["layers"].arrays.values()), **state.arrays)
