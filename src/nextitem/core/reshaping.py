"""Caps and boosts: the rules that reorder a list, and so must look past its first k items.

A boost divides an item's rank, because ranks mean the same for every model and scores do not.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextitem.core.ranking import Ranking
from nextitem.core.vocabulary import UNKNOWN

_DEPTH_FOR_CAPS = 4
_DEEPEST = 2000


class Cap(NamedTuple):
    groups: np.ndarray  # [items] 0 for an item that is in no group, and so under no cap
    most: int


type Deeper = Callable[[np.ndarray, int], Ranking]  # one row's best items among a mask, to a depth


@dataclass(frozen=True, eq=False)
class Shape:
    item_count: int
    caps: list[Cap]
    factors: np.ndarray | None  # [items] float32

    @cached_property
    def _spread(self) -> float:
        return 1.0 if self.factors is None else float(self.factors.max()) / float(self.factors.min())

    def depth(self, k: int) -> int:
        """How far down an item can stand and still be among the best k."""
        return max(k, int(min(k * self._spread * (_DEPTH_FOR_CAPS if self.caps else 1), _DEEPEST)))

    def apply(self, out: Ranking, first: Ranking, deeper: Deeper) -> None:
        """Fills the one row of `out` from `first`, its list to `depth`, and asks for more until no item qualifies."""
        k, depth = out.items.shape[1], first.items.shape[1]
        counts: list[Counter[int]] = [Counter() for _ in self.caps]
        taken: list[int] = []
        passed, listed = 0, first
        while True:
            items, scores = self._ordered(listed, passed, k, taken, counts, deeper)
            groups = [cap.groups[items].tolist() for cap in self.caps]
            for item, score, *own in zip(items.tolist(), scores.tolist(), *groups, strict=True):
                if not any(g and n[g] >= cap.most for g, n, cap in zip(own, counts, self.caps, strict=True)):
                    for group, count in zip(own, counts, strict=True):
                        count[group] += 1
                    out.items[0, len(taken)], out.scores[0, len(taken)] = item, score
                    taken.append(item)
                    if len(taken) == k:
                        break
            if len(taken) == k or listed.items[0, -1] == UNKNOWN:
                break
            passed, listed = passed + depth, deeper(self._open(taken, counts), depth)
        np.minimum.accumulate(out.scores[0], out=out.scores[0])  # a model may score another list on another scale

    def _ordered(
        self, listed: Ranking, passed: int, k: int, taken: list[int], counts: list[Counter[int]], deeper: Deeper
    ) -> tuple[np.ndarray, np.ndarray]:
        known = listed.items[0] != UNKNOWN
        items = listed.items[0][known]
        if self.factors is None:
            return items, listed.scores[0][known]
        if known.all() and k * self._spread > len(items):  # a strong boost reaches items below the list
            below = self._open([*taken, *items.tolist()], counts) & (self.factors > self.factors[items].min())
            more = deeper(below, k).items[0]
            items = np.append(items, more[more != UNKNOWN])
        scores = self.factors[items] / np.arange(passed + 1, passed + 1 + len(items))
        order = np.argsort(-scores, kind="stable")
        return items[order], scores[order]

    def _open(self, taken: list[int], counts: list[Counter[int]]) -> np.ndarray:
        """[items] those that are not taken, and whose groups have room."""
        mask = np.ones(self.item_count, bool)
        mask[taken] = False
        for cap, count in zip(self.caps, counts, strict=True):
            mask &= ~np.isin(cap.groups, [group for group, n in count.items() if group and n >= cap.most], kind="table")
        return mask
