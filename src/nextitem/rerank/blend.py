"""Joining what events say with what attributes say, which is all there is for items that have no events.

The other sources and the ranker never meet a new item, as candidate or in a query. The held-out sessions that train
the ranker could not teach it about them anyway: which items are new there is known only from what comes later.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from nextitem.core.ragged import offsets_of, row_of
from nextitem.core.ranking import Allowed, Ranking
from nextitem.core.sessions import Queries, Sessions
from nextitem.core.vocabulary import UNKNOWN
from nextitem.counting.content import Content
from nextitem.counting.sparse import Sheet, Votes, steps_back, write_votes

SHARES = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)  # that are tried where no ranker weighs the content source
UNTESTED_SHARE = 0.3
_DEPTH = 50
_FAINT = 1e-20  # of entries below that depth, which thus lengthen a list and leave its head alone


@dataclass(frozen=True, eq=False)
class Blend:
    """A new item gets the content source's probability c(v). With p(v) from `rank`, any other item gets

        (1 − w) · (1 − c(all new items)) · p(v) + w · c(v),

    where w starts at `share` and rises to 1 as the session's latest items become new ones.
    """

    content: Content
    rank: Callable[[Queries, int, Allowed], Ranking]
    gives_logits: bool  # and otherwise positive scores, which are taken as odds
    share: float
    _later_logs: WeakKeyDictionary[Sessions, Sessions] = field(default_factory=WeakKeyDictionary)

    def top_k(self, queries: Queries, k: int, allowed: Allowed) -> Ranking:
        sheet = Sheet.for_ranking(len(queries), k, allowed)
        listed = self._answer(queries, max(k, _DEPTH), allowed, sheet)
        empty = queries.lengths == 0  # only the user's history can answer these
        sheet.best.items[empty], sheet.best.scores[empty] = listed.items[empty, :k], listed.scores[empty, :k]
        return sheet.best

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        sheet = Sheet.for_scores(candidates)
        self._answer(queries, _DEPTH, Allowed.everything(len(queries)), sheet)
        return sheet.scores

    def without_new_items(self, queries: Queries) -> Queries:
        learned, later = self.content.learned, queries.later_log
        if later is not None and later not in self._later_logs:
            self._later_logs[later] = replace(later, items=np.where(later.items < learned, later.items, UNKNOWN))
        events = queries.keep_events(queries.items < learned).to_arrays()
        return replace(queries, **events, later_log=None if later is None else self._later_logs[later])

    def _answer(self, queries: Queries, depth: int, allowed: Allowed, sheet: Sheet) -> Ranking:
        count, learned = len(queries), self.content.learned
        listed = self.rank(self.without_new_items(queries), depth, allowed._replace(mask=allowed.mask[:learned]))
        offsets, items, chances = self.content.chances(queries, allowed)
        rows, new = row_of(offsets), items >= learned

        event_rows, fades = row_of(queries.offsets), 1 / steps_back(queries.offsets)
        known = np.bincount(event_rows, fades * (queries.items < learned), count)
        trust = (1 - self.share) * known / np.bincount(event_rows, fades, count).clip(1e-9)  # [rows] 1 − w
        mass = trust * (1 - np.bincount(rows, chances * new, count))

        found = listed.items != UNKNOWN
        their_rows = found.nonzero()[0]
        order = np.argsort(np.append(their_rows, rows), kind="stable")
        weights = np.append(
            self._chances(listed)[found] * mass[their_rows], chances * np.where(new, 1, 1 - trust[rows])
        )
        both = np.append(listed.items[found], items)
        write_votes(sheet, Votes(offsets + offsets_of(found.sum(1)), both[order], weights[order]))
        return listed

    def _chances(self, listed: Ranking) -> np.ndarray:
        """[rows, depth]"""
        scores = np.nan_to_num(listed.scores).astype(float)
        odds = np.exp(scores - scores[:, :1]) if self.gives_logits else scores.clip(0)
        odds[:, _DEPTH:] = _FAINT / np.arange(_DEPTH, odds.shape[1])
        return odds / odds.sum(1, keepdims=True).clip(1e-300)
