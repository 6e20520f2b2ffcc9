"""Sparse graphs made from sessions: three over the catalogue, and one over a batch."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from nextitem.core.ragged import lengths_of, row_of
from nextitem.core.sessions import Prefixes, Sessions

_PREFIXES_A_BLOCK = 2**18


def hypergraph(prefixes: Prefixes, size: int, max_length: int, min_weight: float) -> csr_array:
    """D⁻¹ H B⁻¹ Hᵀ without its entries under `min_weight`, where each prefix is an edge over its distinct items."""
    shared = csr_array((size, size))
    for start in range(0, len(prefixes), _PREFIXES_A_BLOCK):
        offsets, positions = prefixes[start : start + _PREFIXES_A_BLOCK].latest(max_length)
        edges = _incidence(offsets, prefixes.sessions.items[positions], size)
        shared += edges.T.tocsr() @ _rows_summing_to_one(edges)
    matrix = _rows_summing_to_one(shared)  # a row of H B⁻¹ Hᵀ sums to its item's degree
    matrix.data[matrix.data.astype(np.float32) < np.float32(min_weight)] = 0
    matrix.eliminate_zeros()
    return matrix


def transition_graph(sessions: Sessions, size: int) -> csr_array:
    """How often j followed i, plus a self-loop on each item that has a successor. Columns sum to 1."""
    counts = _pair_counts(sessions, size, 1)
    counts += diags_array((lengths_of(counts.indptr) > 0).astype(float))
    return _rows_summing_to_one(counts.T.tocsr()).T.tocsr()


def heaviest_neighbours(sessions: Sessions, size: int, window: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[size, count] twice: the items most often within `window` events of each item, and how often.

    Ties go to the lower index. An item with too few neighbours has itself in the other places, with a count of 0.
    """
    pairs = sum((_pair_counts(sessions, size, gap) for gap in range(1, window + 1)), csr_array((size, size)))
    pairs = (pairs + pairs.T).tocsr()
    pairs.sort_indices()
    rows = row_of(pairs.indptr)
    order = np.lexsort((-pairs.data, rows))
    ranks = np.arange(len(rows)) - pairs.indptr[rows]
    kept = ranks < count
    neighbours = np.arange(size, dtype=np.int32).repeat(count).reshape(size, count)
    counts = np.zeros((size, count), np.float32)
    neighbours[rows[kept], ranks[kept]] = pairs.indices[order[kept]]
    counts[rows[kept], ranks[kept]] = pairs.data[order[kept]]
    return neighbours, counts


def line_graph(offsets: np.ndarray, items: np.ndarray) -> csr_array:
    """[rows, rows] the Jaccard overlap of the rows' items, which is 1 for a row and itself. Rows sum to 1."""
    sessions = _incidence(offsets, items, int(items.max()) + 1)
    sizes = lengths_of(sessions.indptr)
    overlap = sessions @ sessions.T
    overlap.data /= sizes[row_of(overlap.indptr)] + sizes[overlap.indices] - overlap.data
    return _rows_summing_to_one(overlap)


def _incidence(offsets: np.ndarray, items: np.ndarray, size: int) -> csr_array:
    """[rows, size] 1 where a row holds an item."""
    matrix = csr_array((np.ones(len(items)), items, offsets), (len(offsets) - 1, size), copy=True)
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def _pair_counts(sessions: Sessions, size: int, gap: int) -> csr_array:
    """[size, size] how often j came `gap` events after i."""
    rows = row_of(sessions.offsets)
    earlier = np.flatnonzero(rows[:-gap] == rows[gap:])
    return csr_array((np.ones(len(earlier)), (sessions.items[earlier], sessions.items[earlier + gap])), (size, size))


def _rows_summing_to_one(matrix: csr_array) -> csr_array:
    totals = matrix.sum(1).repeat(lengths_of(matrix.indptr))
    return csr_array((matrix.data / totals, matrix.indices, matrix.indptr), matrix.shape)
