"""Attention among the tokens of ragged rows: for all tokens, or for a few.

`projected` [tokens, 3, heads, size] holds the queries, keys and values, and `drop` acts on the attention weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nextitem.core.compiled import kernel
from nextitem.core.ragged import lengths_of, row_of, spans
from nextitem.neural.device import to_device
from nextitem.neural.layers.pairs import pair_dots, weighted_sums
from nextitem.neural.layers.ragged import row_softmax

_HIDDEN_SCORE = -1e30  # finite, because the mask is made by multiplying it with 0 or 1


class Shelves(NamedTuple):
    """Rows packed side by side on shelves as wide as the longest, so that short rows cost attention little padding."""

    tokens: Tensor  # [shelves · width] the token in each slot, and any token in an empty one
    slots: Tensor  # [tokens]
    mask: Tensor  # [shelves, 1, width, width] added to the scores, so that a token sees only its own row

    @classmethod
    def of(cls, offsets: np.ndarray, causal: bool, device: torch.device) -> Shelves:
        width = int(lengths_of(offsets).max())
        slots = spans(*_shelved(offsets, width))[1]
        tokens = np.zeros((slots[-1] // width + 1) * width, np.int64)
        rows = np.full(len(tokens), -1, np.float32)
        tokens[slots], rows[slots] = np.arange(len(slots)), row_of(offsets)
        owners = to_device(rows, device).view(-1, 1, width, 1)
        hidden = (owners - owners.mT).abs_()
        if causal:
            hidden += torch.ones(width, width, device=device).triu_(1)
        return cls(to_device(tokens, device), to_device(slots, device), hidden.clamp_(max=1).mul_(_HIDDEN_SCORE))

    def attend(self, projected: Tensor, drop: Callable[[Tensor], Tensor]) -> Tensor:
        """[tokens, heads · size]"""
        shelved = projected.flatten(1).index_select(0, self.tokens).view(len(self.mask), -1, *projected.shape[1:])
        queries, keys, values = shelved.permute(2, 0, 3, 1, 4).contiguous()  # each [shelves, heads, width, size]
        weights = torch.add(self.mask, queries @ keys.mT, alpha=projected.shape[3] ** -0.5).softmax(-1)
        return (drop(weights) @ values).transpose(1, 2).reshape(len(self.tokens), -1).index_select(0, self.slots)


@kernel
def _shelved(offsets: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first and end slot. A row that does not fit in the rest of a shelf starts the next."""
    lengths = offsets[1:] - offsets[:-1]
    starts, free = np.empty_like(lengths), 0
    for row, length in enumerate(lengths):
        if free % width + length > width:
            free += width - free % width
        starts[row] = free
        free += length
    return starts, starts + lengths


class Wanted(NamedTuple):
    """The few tokens whose outputs are read, each paired with the tokens that it sees."""

    tokens: Tensor  # [wanted]
    askers: Tensor  # [pairs] among the wanted
    seen: Tensor  # [pairs] among all tokens

    @classmethod
    def of(cls, offsets: np.ndarray, wanted: np.ndarray, causal: bool, device: torch.device) -> Wanted:
        rows = offsets.searchsorted(wanted, side="right") - 1
        bounds, seen = spans(offsets[rows], wanted + 1 if causal else offsets[rows + 1])
        return cls(*(to_device(each, device) for each in (wanted, row_of(bounds), seen)))

    def attend(self, projected: Tensor, drop: Callable[[Tensor], Tensor]) -> Tensor:
        """[wanted, heads · size]"""
        (heads, size), count = projected.shape[2:], len(self.tokens)
        parts, every_head = projected.view(-1, size), torch.arange(heads, device=projected.device)
        queries, keys, outputs = (  # each [pairs · heads]
            (groups[:, None] * heads + every_head).view(-1)
            for groups in (3 * self.tokens[self.askers], 3 * self.seen + 1, self.askers)
        )
        logits = pair_dots(parts, parts, queries, keys).view(-1, heads) * size**-0.5
        weights = drop(row_softmax(logits, self.askers, count)).view(-1)
        return weighted_sums(parts, keys + heads, weights, outputs, count * heads).view(count, -1)
