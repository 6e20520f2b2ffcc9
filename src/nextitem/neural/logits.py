"""What a network thinks of the items, for a block of queries: worked out for all of them, or for those asked about."""

from typing import NamedTuple

import numpy as np
import torch

from nextitem.core.compiled import kernel, loose_kernel
from nextitem.core.distinct import distinct
from nextitem.core.ordering import stable_order
from nextitem.core.ranking import Allowed, Ranking, select_dense, select_sparse
from nextitem.core.threads import over_rows
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.approximate import VectorIndex
from nextitem.neural.network import Encoding
from nextitem.neural.table import ItemTable

_TIE_MARGIN = 16
_LEAST_SHORTLIST, _SHORTLIST_FACTOR = 400, 5
_FEW_ALLOWED = 20_000  # items, which are all scored
_TUNED_DEPTH, _WANTED_RECALL = 20, 0.993


class AllLogits(NamedTuple):
    matrix: torch.Tensor  # [rows, items]

    def select(self, best: Ranking, allowed: Allowed) -> None:
        if self.matrix.is_cpu or len(allowed.mask):
            matrix = self.matrix.numpy(force=True)
            over_rows(
                lambda start, stop: select_dense(best, allowed, np.arange(start, stop), matrix[start:stop]), len(matrix)
            )
            return
        # Copying all logits off a GPU would take longer than making them.
        depth = best.items.shape[1] + int(np.diff(allowed.offsets).max()) + _TIE_MARGIN
        scores, items = (top.numpy(force=True) for top in self.matrix.topk(min(depth, self.matrix.shape[1])))
        for row, (row_items, row_scores) in enumerate(zip(items.astype(np.int32), scores, strict=True)):
            select_sparse(best, allowed, row, row_items, row_scores)

    def at(self, offsets: np.ndarray, items: np.ndarray) -> np.ndarray:
        """[pairs], where row r is asked about the `items` from `offsets[r]` on."""
        return self.matrix.numpy(force=True)[np.arange(len(self.matrix)).repeat(np.diff(offsets)), items]


class Products(NamedTuple):
    """Logits that are dot products and a bias, but for the items that row r overrides from `offsets[r]` on."""

    sessions: np.ndarray  # [rows, d]
    vectors: np.ndarray  # [items, d]
    bias: np.ndarray  # [items], or empty
    offsets: np.ndarray
    items: np.ndarray  # int32
    logits: np.ndarray

    @classmethod
    def of(cls, encoding: Encoding, table: ItemTable) -> Products:
        sessions = encoding.sessions.contiguous().numpy(force=True)
        if encoding.overrides is None:
            return cls(sessions, *table.arrays, np.zeros(len(sessions) + 1, int), np.empty(0, "i4"), np.empty(0, "f4"))
        rows, items, logits = (each.numpy(force=True) for each in encoding.overrides)
        order = stable_order(rows)
        offsets = rows[order].searchsorted(np.arange(len(sessions) + 1))
        return cls(sessions, *table.arrays, offsets, items[order].astype(np.int32), logits[order])

    def select_among(self, best: Ranking, allowed: Allowed, listed: np.ndarray) -> None:
        """From the items `listed` [rows, c], which may end in UNKNOWN, and the overridden ones."""
        _select(best, allowed, self, np.arange(len(listed)), np.ascontiguousarray(listed))

    def at(self, offsets: np.ndarray, items: np.ndarray) -> np.ndarray:
        return _at(self, offsets, items)


def tuned_index(products: Products, table: ItemTable) -> tuple[VectorIndex, float]:
    """With as few probes as find nearly all of these sample queries' best 20, and the share that they find."""
    sessions, rows = products.sessions, len(products.sessions)
    scale = float(np.sqrt(np.square(sessions).mean())) or 1.0  # so that rounding costs the same in every number
    index = VectorIndex.of(products.vectors, products.bias if len(products.bias) else None, scale)
    depth, free = min(_TUNED_DEPTH, len(products.vectors)), Allowed.everything(rows)
    exact = np.concatenate(
        [table.logits(part).topk(depth).indices.cpu() for part in table.vectors.new_tensor(sessions).split(16)]
    )
    wanted, probes = Ranking.empty(rows, depth), index.probes
    products.select_among(wanted, free, exact.astype(np.int32))
    while True:
        tried, best = index.probing(probes), Ranking.empty(rows, depth)
        Shortlisted(products, tried).select(best, free)
        recall = float((best.items[:, :, None] == wanted.items[:, None]).any(1).mean())
        if recall >= _WANTED_RECALL or probes >= len(index.centres):
            return tried, recall
        probes = probes * 3 // 2


class Shortlisted(NamedTuple):
    """The index proposes, and the products decide."""

    products: Products
    proposer: VectorIndex

    def select(self, best: Ranking, allowed: Allowed) -> None:
        """A row comes back short only if too few items are allowed."""
        products, mask = self.products, allowed.mask if len(allowed.mask) else None
        if mask is None or np.count_nonzero(mask) > _FEW_ALLOWED:
            depth = max(_SHORTLIST_FACTOR * best.items.shape[1], _LEAST_SHORTLIST)
            products.select_among(best, allowed, self.proposer.search(products.sessions, depth, mask))
        if len(short := np.flatnonzero(best.items[:, -1] == UNKNOWN)):
            best.items[short], best.scores[short] = UNKNOWN, -np.inf
            everything = np.arange(len(products.vectors)) if mask is None else np.flatnonzero(mask)
            _select(best, allowed, products, short, everything.astype(np.int32)[None])

    def at(self, offsets: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.products.at(offsets, items)


@loose_kernel
def _logits(products: Products, row: int, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row's overridden items and then the other distinct `items`, their logits, and where `items` stand."""
    first, count = products.offsets[row], products.offsets[row + 1] - products.offsets[row]
    both = np.empty(count + len(items), np.int32)
    for place in range(len(both)):
        both[place] = products.items[first + place] if place < count else items[place - count]
    found, places = distinct(both)
    logits, session = np.empty(len(found), np.float32), products.sessions[row]
    for place in range(len(found)):
        vector, total = products.vectors[found[place]], np.float32(0)
        for axis in range(len(vector)):
            total += session[axis] * vector[axis]
        if len(products.bias):
            total += products.bias[found[place]]
        logits[place] = products.logits[first + place] if place < count else total
    return found, logits, places[count:]


@kernel
def _at(products: Products, offsets: np.ndarray, items: np.ndarray) -> np.ndarray:
    out = np.empty(len(items), np.float32)
    for row in range(len(offsets) - 1):
        _, logits, places = _logits(products, row, items[offsets[row] : offsets[row + 1]])
        for column in range(len(places)):
            out[offsets[row] + column] = logits[places[column]]
    return out


@kernel
def _select(best: Ranking, allowed: Allowed, products: Products, rows: np.ndarray, listed: np.ndarray) -> None:
    """`listed` has a list for each of `rows`, or one for all."""
    for place, row in enumerate(rows):
        items = listed[min(place, len(listed) - 1)]
        count = len(items)
        while count and items[count - 1] == UNKNOWN:
            count -= 1
        found, logits, _ = _logits(products, row, items[:count])
        select_sparse(best, allowed, row, found, logits)
