"""Self-contrastive learning (Shi, Wang & Lipani, ECIR 2024): a loss that spreads item vectors apart.

With unit vectors x and the temperature τ:

    L = mean over i of ln(1 + Σ_{j ≠ i} exp((x_i·x_j − 1) / τ))
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nextitem.core.errors import NextItemError
from nextitem.core.ranking import Allowed, Ranking, select_dense
from nextitem.neural import approximate
from nextitem.neural.config import SCLConfig
from nextitem.neural.device import to_device
from nextitem.neural.layers.fast import halving_pays, unit
from nextitem.neural.layers.largest import keep_largest, top_places
from nextitem.neural.layers.pairs import pair_dots
from nextitem.neural.table import ItemTable

_BLOCK_CELLS = 2**22
_GPU_BLOCK_CELLS = 2**27
_LEAST_HALVED_TEMPERATURE = 0.05  # below it, bfloat16 would round the exponents by more than a tenth
_NEAREST_ROWS = 256
_MOST_INSERTED = 128  # neighbours; ranking keeps its lists in order, which costs their length squared
_LOG2_E = 1.4426950408889634  # exp2 is several times faster than exp on some CPUs
_SHORTLIST = 4  # times as many as are wanted
_COPIES = 6  # of a looked-up vector that are alive at once, gradients included


class SCLLoss(nn.Module):
    """The loss in one of its three forms. It takes the settings of `SCLConfig` and leaves the weight to the caller.

    - `exact` sums over all pairs, a block of rows at a time.
    - `sampled` sums within a random sample of m items, and scales the sum by (n − 1) / (m − 1).
    - `knn` sums over each of m random items' k − 1 nearest, which are searched for afresh every so many calls, or at
      each call where k is large.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        if "weight" in settings:
            raise NextItemError("SCLLoss takes no weight. Multiply by it: loss + weight * scl(embedding.weight).")
        self.config = SCLConfig.parse(settings)
        self._calls = 0
        self._nearest: Callable[[Tensor], Tensor] = lambda anchors: anchors

    def forward(self, vectors: Tensor) -> Tensor:
        """`vectors` [items, d] need not have unit length."""
        return self.of_rows(lambda rows: vectors.index_select(0, rows), len(vectors), vectors.device)

    def of_rows(self, lookup: Callable[[Tensor], Tensor], count: int, device: torch.device) -> Tensor:
        """The loss of `count` items, of which `lookup` is asked only for those that this call needs."""
        config = self.config
        whole = config.form == "exact" or count <= config.sample
        anchors = torch.arange(count, device=device) if whole else to_device(_distinct(count, config.sample), device)
        if config.form != "knn" or count <= config.neighbours:
            scale = (count - 1) / max(len(anchors) - 1, 1)
            return _Pairs.apply(unit(lookup(anchors)), config.temperature, scale, None, 0)

        if self._compares_all(count):
            units = unit(lookup(torch.arange(count, device=device)))
            return _Pairs.apply(units, config.temperature, 1.0, anchors, config.neighbours - 1)
        cosines = self._remembered_cosines(lookup, count, anchors)
        return ((cosines - 1) / config.temperature).exp().sum(1).log1p().mean()

    def forget_neighbours(self) -> None:
        """Makes the next call of the knn form search afresh."""
        self._calls = 0

    def bytes_needed(self, count: int, dim: int) -> int:
        """About how much memory a call and its backward pass take."""
        config = self.config
        anchors = count if config.form == "exact" else min(config.sample, count)
        if config.form != "knn" or count <= config.neighbours:
            return 4 * (_COPIES * anchors * dim + 2 * max(_BLOCK_CELLS, 16 * anchors))
        if self._compares_all(count):
            return 4 * (_COPIES * count * dim + 3 * _NEAREST_ROWS * count)
        return 4 * _COPIES * dim * (count + min(anchors * config.neighbours, count)) + 16 * count * config.neighbours

    def _compares_all(self, count: int) -> bool:
        """Whether one product with every item costs less than fetching each anchor's neighbours."""
        return min(self.config.sample, count) * self.config.neighbours > 8 * count

    def _remembered_cosines(self, lookup: Callable[[Tensor], Tensor], count: int, anchors: Tensor) -> Tensor:
        """[m, k − 1]"""
        config, device = self.config, anchors.device
        if self._calls % config.search_every == 0:
            with torch.no_grad():
                self._nearest = _finder(unit(lookup(torch.arange(count, device=device))), config.neighbours - 1)
        self._calls += 1
        items = torch.cat([anchors[:, None], self._nearest(anchors)], 1)  # [m, k], each anchor first
        if items.numel() > count:
            units, rows = unit(lookup(torch.arange(count, device=device))), items
        else:
            units, rows = unit(lookup(items.view(-1))), torch.arange(items.numel(), device=device).view_as(items)
        others = rows[:, 1:]
        return pair_dots(units, units, rows[:, :1].expand_as(others).flatten(), others.flatten()).view_as(others)


def _distinct(count: int, size: int) -> Tensor:
    """`size` distinct items, every pair of them as likely as any other, at a cost that does not grow with `count`."""
    if count < 16 * size:
        return torch.randperm(count)[:size]
    drawn = torch.randint(count, (size + size // 8,)).unique()
    return drawn[torch.randperm(len(drawn))[:size]]


def similarity_blocks(
    units: Tensor, scale: float = 1.0, anchors: Tensor | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks of the `anchors`' rows, or of all rows, of `scale` × the cosine matrix. An item meets itself at −∞."""
    height = max(16, (_BLOCK_CELLS if units.is_cpu else _GPU_BLOCK_CELLS) // len(units))
    parts = (
        torch.arange(len(units), device=units.device).split(height) if anchors is None else anchors.split(_NEAREST_ROWS)
    )
    for rows in parts:
        yield rows, ((units[rows] * scale) @ units.T).scatter_(1, rows[:, None], -torch.inf)


def nearest(units: Tensor, count: int) -> Tensor:
    """[items, count] each item's closest other items."""
    if not units.is_cpu or count > _MOST_INSERTED:
        found = units.new_empty(len(units), count, dtype=torch.int64)
        for block_rows, block in similarity_blocks(units):
            found[block_rows] = top_places(block, count)
        return found
    table, best = ItemTable(units, None), Ranking.empty(len(units), count)
    not_itself = Allowed(np.empty(0, bool), np.arange(len(units) + 1), np.arange(len(units), dtype=np.int32))
    for rows in torch.arange(len(units)).split(max(16, _BLOCK_CELLS // len(units))):
        select_dense(best, not_itself, rows.numpy(), table.logits(units[rows]).numpy())
    return torch.from_numpy(best.items).long()


def _finder(units: Tensor, count: int) -> Callable[[Tensor], Tensor]:
    """Gives anchors [m] their `count` closest other items. A large catalogue is searched only for those asked about."""
    if len(units) < approximate.LEAST_ITEMS:
        return nearest(units, count).__getitem__
    index = approximate.VectorIndex.of(vectors := units.numpy(force=True))

    def find(anchors: Tensor) -> Tensor:
        listed = to_device(index.search(vectors[anchors.cpu().numpy()], _SHORTLIST * (count + 1)), units.device)
        cosines = (units[listed] @ units[anchors, :, None])[:, :, 0]
        cosines[(listed < 0) | (listed == anchors[:, None])] = -torch.inf
        return listed.long().gather(1, top_places(cosines, count)) % len(units)

    return find


class _Pairs(torch.autograd.Function):
    """Every item against every other, or else `anchors` [m] against their `count` nearest.

    The gradient is worked out beside the value, so that no block has to be kept for the backward pass.
    """

    @staticmethod
    def forward(
        context: Any, units: Tensor, temperature: float, scale: float, anchors: Tensor | None, count: int
    ) -> Tensor:
        total, gradient, shift = units.new_zeros(()), torch.zeros_like(units), _LOG2_E / temperature
        halves = temperature >= _LEAST_HALVED_TEMPERATURE and halving_pays(units, units)
        if halves:  # Small exponents keep more digits, so the shift is left for the sums.
            units, scale = units.bfloat16(), scale * 2**-shift
        size = len(units if anchors is None else anchors)
        for rows, block in similarity_blocks(units, shift, anchors):
            terms = (block if halves else block.sub_(shift).clamp_(min=-100)).exp2_()  # subnormal numbers are slow
            if anchors is not None:
                keep_largest(terms, count)
            sums = terms.sum(1, keepdim=True).to(total.dtype) * scale
            total += sums.log1p().sum()
            slopes = (scale / (temperature * size * (1 + sums))).to(units.dtype)  # [rows, 1]
            if anchors is None and len(terms) == size:  # a whole matrix is symmetric, which saves one product
                gradient += terms.mul_(slopes + slopes.T) @ units
            else:
                gradient[rows] += (terms @ units) * slopes
                gradient += terms.T @ (units[rows] * slopes)
        context.save_for_backward(gradient)
        return total / size

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        return context.saved_tensors[0] * outer, None, None, None, None
