"""From prefixes to full lists: a scorer, the rules, and popular items where the scorer has nothing to say."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel
from nextitem.core.ranking import Allowed, Ranking, is_allowed, tie_order
from nextitem.core.reshaping import Shape
from nextitem.core.results import Explanation
from nextitem.core.scorer import Scorer
from nextitem.core.sessions import Prefixes
from nextitem.core.vocabulary import UNKNOWN

FALLBACK = "popular"
_BATCH_ROWS = 2048
_BATCH_ENTRIES = 4_000_000


@dataclass(frozen=True, eq=False)
class Rules:
    """What a request may be answered with."""

    exclude_seen: bool = False
    mask: np.ndarray | None = None  # [items] bool
    later_history: bool = False  # whether a user's history also holds their earlier sessions in the prefixes' own log
    shape: Shape | None = None  # caps and boosts


def allowed_for(prefixes: Prefixes, rules: Rules, keep_reloads: bool) -> Allowed:
    offsets, positions = prefixes.latest(None if rules.exclude_seen else 0 if keep_reloads else 1)
    return Allowed(np.empty(0, bool) if rules.mask is None else rules.mask, offsets, prefixes.sessions.items[positions])


class Answers(NamedTuple):
    items: np.ndarray  # [rows, k] int32, ending in UNKNOWN only when fewer than k items qualify
    scores: np.ndarray  # [rows, k] float32
    fell_back: np.ndarray  # [rows] whether the scorer gave nothing, so that the row holds only popular items


@dataclass(frozen=True, eq=False)
class Ranker:
    """The one path that validation, evaluation and serving all take."""

    scorer: Scorer
    item_counts: np.ndarray  # [items] training events
    keep_reloads: bool
    popularity: np.ndarray | None = None  # [items] what the fallback follows in place of `item_counts`
    offered: np.ndarray | None = None  # [items] bool: false for an item that has expired
    only_new: bool = False  # as if every request had `exclude_seen`: a model with a target never learns a repeat

    @cached_property
    def _popular(self) -> tuple[np.ndarray, np.ndarray]:
        counts = self.item_counts if self.popularity is None else self.popularity
        shares = (counts / counts.sum()).astype(np.float32)
        order = np.lexsort((tie_order.py_func(np.arange(len(shares))), -shares))  # type: ignore[arg-type]
        return order.astype(np.int32), shares

    def rank(self, prefixes: Prefixes, k: int, rules: Rules) -> Answers:
        if self.offered is not None:
            rules = replace(rules, mask=self.offered if rules.mask is None else self.offered & rules.mask)
        if rules.shape is None:
            return self._rank(prefixes, k, rules)

        def deeper(row: int, mask: np.ndarray, depth: int) -> Ranking:
            narrowed = replace(rules, mask=mask if rules.mask is None else mask & rules.mask)
            return Ranking(*self._rank(prefixes[row : row + 1], depth, narrowed)[:2])

        first = self._rank(prefixes, rules.shape.depth(k), rules)
        best = Ranking.empty(len(prefixes), min(k, len(self.item_counts)))
        for row in range(len(prefixes)):
            rules.shape.apply(best.rows(row, row + 1), Ranking(*first[:2]).rows(row, row + 1), partial(deeper, row))
        return Answers(best.items, best.scores, first.fell_back)

    def _rank(self, prefixes: Prefixes, k: int, rules: Rules) -> Answers:
        allowed = allowed_for(prefixes, Rules(True, rules.mask) if self.only_new else rules, self.keep_reloads)
        queries = prefixes.queries(self.scorer.config.max_length)
        if rules.later_history:
            queries = replace(queries, later_log=prefixes.sessions)
        best = self.scorer.top_k(queries, min(k, len(self.item_counts)), allowed)
        fell_back = best.items[:, 0] == UNKNOWN
        if best.items[:, -1].min(initial=0) == UNKNOWN:
            _fill(best, allowed, *self._popular)
        return Answers(best.items, best.scores, fell_back)

    def explain(self, prefix: Prefixes, answers: Answers, name_of: Callable[[int], str] = str) -> list[Explanation]:
        """A reason for each item that `rank` gave for a single prefix."""
        items = answers.items[0][answers.items[0] != UNKNOWN]
        if answers.fell_back[0]:
            return [Explanation(["popular"], {"share_of_events": share}) for share in self._popular[1][items].tolist()]
        return self.scorer.explain(prefix.queries(self.scorer.config.max_length), items, name_of)

    def rank_in_batches(self, prefixes: Prefixes, k: int, rules: Rules) -> Iterator[tuple[slice, Answers]]:
        """`rank` in flat memory, however many and long the prefixes are."""
        longest = int((prefixes.ends - prefixes.starts).max(initial=1)) if rules.exclude_seen or self.only_new else 1
        rows = max(1, min(_BATCH_ROWS, _BATCH_ENTRIES // max(min(k, len(self.item_counts)), longest)))
        for start in range(0, len(prefixes), rows):
            batch = slice(start, start + rows)
            yield batch, self.rank(prefixes[batch], k, rules)


@kernel
def _fill(best: Ranking, allowed: Allowed, popular: np.ndarray, shares: np.ndarray) -> None:
    """Completes short rows with popular items, scored by their share of events and below every item of the scorer."""
    k = best.items.shape[1]
    for row in range(len(best.items)):
        scored = 0
        while scored < k and best.items[row, scored] != UNKNOWN:
            scored += 1
        floor = min(best.scores[row, scored - 1], 0.0) - 1.0 if scored else 0.0
        filled = scored
        for item in popular:
            if filled == k:
                break
            if len(allowed.mask) and not allowed.mask[item]:
                continue
            listed = False
            for place in range(scored):
                listed |= best.items[row, place] == item
            if not listed and is_allowed(allowed, row, item):
                best.items[row, filled], best.scores[row, filled] = item, floor + shares[item]
                filled += 1
