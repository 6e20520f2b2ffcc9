"""A vector for each user."""

import torch
from torch import Tensor

from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.layers.embedding import Embedding


class UserEmbedding(Embedding):
    """An unknown user's vector is zero. Training treats the share `withheld` of lookups so, to prepare for them.

    Vectors start at zero too, so a user whom training never met is treated like an unknown one.
    """

    def __init__(self, users: int, dim: int, withheld: float = 0.0) -> None:
        super().__init__(max(users, 1), dim, deviation=0)
        self.withheld = withheld

    def forward(self, indices: Tensor) -> Tensor:
        known = indices != UNKNOWN
        if self.training and self.withheld:
            known = known & (torch.rand(len(indices), device=indices.device) >= self.withheld)
        return super().forward(indices.clamp(min=0).long()) * known[:, None]
