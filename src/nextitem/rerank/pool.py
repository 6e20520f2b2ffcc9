"""Each query's candidates, and what every source thinks of each."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel
from nextitem.core.distinct import distinct, places_in
from nextitem.core.ranking import Allowed, Ranking
from nextitem.core.scorer import Scorer
from nextitem.core.sessions import Queries
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.logits import AllLogits, Products, Shortlisted
from nextitem.neural.scorer import NetworkScorer
from nextitem.rerank.sources import MAIN, SOURCES, Candidates

OPINION = 4  # columns a source
_FLOOR = -8.0  # of a log-ratio to the best score


class Pool(NamedTuple):
    """Row r has the candidates `items[offsets[r]:offsets[r + 1]]`."""

    offsets: np.ndarray  # [rows + 1]
    items: np.ndarray  # [pairs] int32
    proposers: np.ndarray  # [pairs] uint16, a bit for each source that proposed the item
    opinions: np.ndarray  # [pairs, sources × OPINION] float32
    main: Ranking  # the main network's own list, to the depth asked for


def gather(
    sources: Mapping[str, Scorer],
    counts: Candidates,
    queries: Queries,
    allowed: Allowed,
    depth: int = 0,
    given: np.ndarray | None = None,
) -> Pool:
    """The sources' proposals for a block of non-empty rows, or else the items `given` [rows, c]."""
    lists: dict[str, Ranking] = {}
    logits: dict[str, AllLogits | Products | Shortlisted] = {}
    for name, scorer in sources.items():
        length = max(getattr(counts, name), SOURCES[name].depth, depth if name == MAIN else 0)
        if not isinstance(scorer, NetworkScorer):
            lists[name] = scorer.top_k(queries, length, allowed)
            continue
        lists[name] = Ranking.empty(len(queries), length)
        if SOURCES[name].proposes:
            logits[name] = thought = scorer.logits(queries)
            thought.select(lists[name], allowed)
        else:
            logits[name] = products = scorer.products(queries)
            products.select_among(lists[name], allowed, lists[MAIN].items[:, : counts.attention])

    if given is None:
        proposals = [best.items[:, : getattr(counts, name) * SOURCES[name].proposes] for name, best in lists.items()]
        bounds = np.cumsum([part.shape[1] for part in proposals])
        offsets, items, proposers = _unite(np.concatenate(proposals, 1), bounds)
    else:
        offsets, items = np.arange(len(given) + 1) * given.shape[1], given.astype(np.int32).ravel()
        proposers = np.zeros(len(items), np.uint16)

    opinions = np.empty((len(items), len(lists) * OPINION), np.float32)
    for number, (name, best) in enumerate(lists.items()):
        exact = logits[name].at(offsets, items) if name in logits else np.empty(0, np.float32)
        length = getattr(counts, name) if name == MAIN else best.items.shape[1]
        _opine(opinions, number * OPINION, offsets, items, best.items, best.scores, length, exact)
    return Pool(offsets, items, proposers, opinions, lists[MAIN])


@kernel
def _unite(proposals: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Source s made the proposals in the columns up to `bounds[s]`."""
    offsets = np.zeros(len(proposals) + 1, np.int64)
    items, proposers = np.empty(proposals.size, np.int32), np.zeros(proposals.size, np.uint16)
    for row in range(len(proposals)):
        found, places = distinct(proposals[row])
        bits, source = np.zeros(len(found), np.uint16), 0
        for column in range(len(places)):
            while column >= bounds[source]:
                source += 1
            bits[places[column]] |= 1 << source
        end = offsets[row]
        for place in range(len(found)):
            if found[place] != UNKNOWN:
                items[end], proposers[end] = found[place], bits[place]
                end += 1
        offsets[row + 1] = end
    return offsets, items[: offsets[-1]], proposers[: offsets[-1]]


@kernel
def _opine(
    out: np.ndarray,
    column: int,
    offsets: np.ndarray,
    items: np.ndarray,
    listed: np.ndarray,
    scores: np.ndarray,
    depth: int,
    logits: np.ndarray,
) -> None:
    """ln rank, ln of the score over the best one, ln of the best one's share of the list, and ln of the score.

    A network gives `logits` for every pair. A counting model has positive scores, and only for what it listed.
    """
    for row in range(len(offsets) - 1):
        length = 0
        while length < depth and listed[row, length] != UNKNOWN:
            length += 1
        logs = np.empty(length, np.float32)
        total = 0.0
        for place in range(length):
            logs[place] = scores[row, place] if len(logits) else np.log(scores[row, place])
            total += np.exp(logs[place] - logs[0])
        top, sureness = (logs[0], -np.log(total)) if length else (0.0, _FLOOR)
        places = places_in(listed[row, :length], items[offsets[row] : offsets[row + 1]])
        for pair in range(offsets[row], offsets[row + 1]):
            place = places[pair - offsets[row]]
            behind = max(logs[place] - top, _FLOOR) if place < length else _FLOOR
            if len(logits):
                behind = logits[pair] - top
            out[pair, column] = np.log(np.float32(place + 1 if place < length else 2 * depth))
            out[pair, column + 1] = behind
            out[pair, column + 2] = sureness
            out[pair, column + 3] = max(top + behind, 2 * _FLOOR)
