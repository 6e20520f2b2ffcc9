"""The gate of COCO and DTC, which weighs the session against long-term taste anew for every item.

    λ(v) = σ(w·(h ‖ p ‖ e_v) + b)        logit(v) = (λ(v) h + (1 − λ(v)) p)·e_v

The gate's input is a term of the case plus a term of the item, its two "leans", and the logit is a blend of two dot
products. So nothing has the shape cases × items × d.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.pairs import pair_dots
from nextitem.neural.table import ItemTable


class Candidates(NamedTuple):
    vectors: Tensor  # [n, d] e
    leans: Tensor  # [n] w_e·e


class Sides(NamedTuple):
    """The two sides that a case weighs. Leading axes broadcast, so one session may stand beside several tastes."""

    session: Tensor  # [cases, ..., d] h
    taste: Tensor  # [cases, ..., d] p
    leans: Tensor  # [cases, ...] w_h·h + w_p·p + b

    def take(self, cases: slice) -> Sides:
        return Sides(*(part[cases] for part in self))

    def gates(self, items: Candidates) -> Tensor:
        """[cases, ..., n] λ"""
        return (self.leans[..., None] + items.leans).sigmoid_()

    def logits(self, items: Candidates) -> Tensor:
        """[cases, ..., n]"""
        tastes, sessions = self.taste.flatten(0, -2), self.session.flatten(0, -2)
        both = ItemTable(items.vectors, None).logits(torch.cat([tastes, sessions]))  # in one pass over the items
        taste = both[: len(tastes)].view(*self.taste.shape[:-1], -1)
        session = both[len(tastes) :].view(*self.session.shape[:-1], -1)
        return torch.lerp(taste, session, self.gates(items))

    def pair_logits(self, items: Candidates, cases: Tensor, columns: Tensor) -> Tensor:
        """[pairs] the entries (`cases`, `columns`) of `logits`."""
        taste, session = (pair_dots(side, items.vectors, cases, columns) for side in (self.taste, self.session))
        leans = self.leans.index_select(0, cases) + items.leans.index_select(0, columns)
        return torch.lerp(taste, session, leans.sigmoid())

    def own_logits(self, items: Candidates) -> Tensor:
        """[cases] for one candidate a case."""
        blend = torch.lerp(self.taste, self.session, (self.leans + items.leans).sigmoid()[:, None])
        return (blend * items.vectors).sum(1)


class Gate(nn.Module):
    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.weight = nn.Parameter(torch.empty(3, dim).uniform_(-1, 1) * (3 * dim) ** -0.5)  # w_h, w_p, w_e
        self.bias = nn.Parameter(torch.zeros(()))

    def sides(self, session: Tensor, taste: Tensor) -> Sides:
        return Sides(session, taste, self._lean(session, 0) + self._lean(taste, 1) + self.bias)

    def candidates(self, vectors: Tensor) -> Candidates:
        return Candidates(vectors, self._lean(vectors, 2))

    def _lean(self, vectors: Tensor, part: int) -> Tensor:
        return dropout(vectors, self.dropout, self.training) @ self.weight[part]
