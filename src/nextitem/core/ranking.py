"""The best k items: exclusions and the one tie rule.

Items are ordered by score, and equal scores by a fixed scrambling of the item's index. The rule never sees a target,
and it favours neither old nor popular items, so a model that scores everything alike is right only by chance.
"""

from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel
from nextitem.core.errors import NextItemError
from nextitem.core.ragged import spans
from nextitem.core.vocabulary import UNKNOWN

_SCAN_BLOCK = 64


class Allowed(NamedTuple):
    """Row r may hold an item if `mask` admits it and it is not in `excluded[offsets[r]:offsets[r + 1]]`."""

    mask: np.ndarray  # [items] bool, or empty when every item is admitted
    offsets: np.ndarray  # [rows + 1] int64
    excluded: np.ndarray  # int32, in any order

    @classmethod
    def everything(cls, rows: int) -> Allowed:
        return cls(np.empty(0, bool), np.zeros(rows + 1, np.int64), np.empty(0, np.int32))

    def rows(self, start: int, stop: int) -> Allowed:
        return Allowed(self.mask, self.offsets[start : stop + 1], self.excluded)

    def take(self, rows: np.ndarray) -> Allowed:
        offsets, positions = spans(self.offsets[rows], self.offsets[rows + 1])
        return Allowed(self.mask, offsets, self.excluded[positions])


class Ranking(NamedTuple):
    """Each row's items, best first. A short row ends in UNKNOWN items with scores of −∞."""

    items: np.ndarray  # [rows, k] int32
    scores: np.ndarray  # [rows, k] float32

    @classmethod
    def empty(cls, rows: int, k: int) -> Ranking:
        return cls(np.full((rows, k), UNKNOWN, np.int32), np.full((rows, k), -np.inf, np.float32))

    def rows(self, start: int, stop: int) -> Ranking:
        return Ranking(self.items[start:stop], self.scores[start:stop])


@kernel
def tie_order(item: int) -> int:
    """Among equal scores the lowest of these comes first. It is a bijection on 32 bits (Fibonacci hashing)."""
    return ((np.int64(item) + 1) * 2654435761) & 0xFFFFFFFF  # type: ignore[return-value]


@kernel
def is_allowed(allowed: Allowed, row: int, item: int) -> bool:
    if len(allowed.mask) and not allowed.mask[item]:
        return False
    for position in range(allowed.offsets[row], allowed.offsets[row + 1]):  # noqa: SIM110 (Numba has no generators here)
        if allowed.excluded[position] == item:
            return False
    return True


@kernel
def _offer(best: Ranking, allowed: Allowed, row: int, item: int, score: float) -> None:
    if score != score:
        raise NextItemError("The model gave a score that is not a number. Train it again with a lower learning_rate.")
    if not is_allowed(allowed, row, item):
        return
    items, scores = best.items, best.scores
    last = items.shape[1] - 1
    place = last + 1
    while place > 0 and (
        score > scores[row, place - 1]
        or (score == scores[row, place - 1] and tie_order(item) < tie_order(items[row, place - 1]))
    ):
        if place <= last:
            items[row, place], scores[row, place] = items[row, place - 1], scores[row, place - 1]
        place -= 1
    if place <= last:
        items[row, place], scores[row, place] = item, score


@kernel
def select_sparse(best: Ranking, allowed: Allowed, row: int, items: np.ndarray, scores: np.ndarray) -> None:
    """Merges distinct `items` with their float32 `scores` into one row of `best`."""
    for position in range(len(items)):
        if not scores[position] < best.scores[row, -1]:
            _offer(best, allowed, row, items[position], scores[position])


@kernel
def select_dense(best: Ranking, allowed: Allowed, rows: np.ndarray, scores: np.ndarray) -> None:
    """Fills the given `rows` of `best` from float32 `scores` [rows, items]."""
    for place, row in enumerate(rows):
        bar = best.scores[row, -1]
        for start in range(0, scores.shape[1], _SCAN_BLOCK):
            block = scores[place, start : start + _SCAN_BLOCK]
            # Nearly every block holds nothing above the bar, and this branch-free count compiles to SIMD.
            below = np.int32(0)
            for column in range(len(block)):
                below = np.int32(below + (block[column] < bar))
            if below < len(block):
                for column in range(len(block)):
                    if not block[column] < bar:
                        _offer(best, allowed, row, np.int32(start + column), block[column])  # type: ignore[arg-type]
                        bar = best.scores[row, -1]
