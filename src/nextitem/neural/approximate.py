"""Finding the largest dot products in a large catalogue without making them all.

Vectors are sorted into cells, and each pair of their numbers is rounded to one of 16 points (FAISS's IVF with 4-bit
product codes). A search adds up those codes in the most promising cells. Its results are only a shortlist.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any, Self

import numpy as np

from nextitem.core.ordering import stable_order
from nextitem.core.ragged import offsets_of
from nextitem.core.scorer import State
from nextitem.core.threads import over_rows, thread_count

LEAST_ITEMS = 200_000  # below this, an exact pass over the table takes under 1.5 ms
_ITEMS_A_CELL, _SAMPLE_A_CELL, _LEAST_SAMPLE = 1000, 48, 10_000
_BLOCK_ROWS = 65_536


@dataclass(frozen=True, eq=False)
class VectorIndex:
    """Plain arrays, from which FAISS's own structure is made. So a model file holds nothing in FAISS's format."""

    centres: np.ndarray  # [cells, width] float32
    points: np.ndarray  # [width / 2 × 16 × 2] float32
    offsets: np.ndarray  # [cells + 1] into the next two
    items: np.ndarray  # [items] int32
    codes: np.ndarray  # [items, bytes] uint8, of each vector less its cell's centre
    scale: float  # biases are held divided by this
    probes: int = 16  # how many cells a search reads

    @classmethod
    def of(cls, vectors: np.ndarray, bias: np.ndarray | None = None, scale: float = 1.0) -> Self:
        """For the scores `query` · `vectors` [items, d] + `bias` [items]. `scale` is the size of a query's numbers."""
        faiss, count = _faiss(thread_count()), len(vectors)
        cells = max(count // _ITEMS_A_CELL, 1)

        def rows(chosen: Any) -> np.ndarray:
            return _widened(vectors[chosen], 0.0 if bias is None else bias[chosen] / scale)

        sample = rows(np.random.default_rng(0).integers(count, size=max(_SAMPLE_A_CELL * cells, _LEAST_SAMPLE)))
        clusters = faiss.Kmeans(sample.shape[1], cells, niter=12, min_points_per_centroid=1)
        clusters.train(sample)
        centres, rounder = clusters.centroids, faiss.ProductQuantizer(sample.shape[1], sample.shape[1] // 2, 4)
        rounder.train(sample - centres[clusters.assign(sample)[1]])
        cell_of, codes = np.empty(count, np.int32), np.empty((count, rounder.code_size), np.uint8)
        for start in range(0, count, _BLOCK_ROWS):
            part = rows(block := slice(start, start + _BLOCK_ROWS))
            cell_of[block] = clusters.assign(part)[1]
            codes[block] = rounder.compute_codes(part - centres[cell_of[block]])
        order, offsets = stable_order(cell_of), offsets_of(np.bincount(cell_of, minlength=cells))
        points = faiss.vector_to_array(rounder.centroids)
        return cls(centres, points, offsets, order.astype(np.int32), codes[order], scale)

    def probing(self, probes: int) -> Self:
        wider = replace(self, probes=min(probes, len(self.centres)))
        wider.__dict__["_searcher"] = self._searcher
        return wider

    def search(self, queries: np.ndarray, count: int, mask: np.ndarray | None = None) -> np.ndarray:
        """[rows, count] int32, ending in −1 where fewer were found. A narrower `mask` reads more cells."""
        searcher, found, queries = (
            self._searcher,
            np.empty((len(queries), count), np.int32),
            _widened(queries, self.scale),
        )
        probes = self.probes if mask is None else self.probes * len(mask) // max(int(np.count_nonzero(mask)), 1)
        options = _faiss(1).SearchParametersIVF(nprobe=min(probes, len(self.centres)))  # more would give wrong items
        if mask is not None:
            options.sel = _faiss(1).IDSelectorBitmap(np.packbits(mask, bitorder="little"))

        def work(start: int, stop: int) -> None:
            _faiss(1)
            for row in range(start, stop):  # one at a time, since FAISS rounds differently in a batch
                found[row] = searcher.search(queries[row : row + 1], count, params=options)[1][0]

        over_rows(work, len(queries))
        return found

    @cached_property
    def _searcher(self) -> Any:
        faiss, (cells, width) = _faiss(1), self.centres.shape
        router = faiss.IndexFlatIP(width)
        router.add(self.centres)
        plain = faiss.IndexIVFPQ(router, width, cells, width // 2, 4, faiss.METRIC_INNER_PRODUCT)
        faiss.copy_array_to_vector(self.points, plain.pq.centroids)
        items, codes = self.items.astype(np.int64), self.codes.reshape(len(self.items), plain.code_size)
        for cell, part in enumerate(map(slice, self.offsets[:-1], self.offsets[1:], strict=True)):
            plain.invlists.add_entries(cell, len(items[part]), faiss.swig_ptr(items[part]), faiss.swig_ptr(codes[part]))
        plain.is_trained, plain.ntotal = True, len(items)
        searcher = faiss.IndexIVFPQFastScan(plain)
        searcher.referenced_objects = [plain]  # into which it points
        return searcher

    def state(self) -> State:
        arrays = {name: getattr(self, name) for name in ("centres", "points", "offsets", "items", "codes")}
        return State({"scale": self.scale, "probes": self.probes}, arrays)

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls(**state.arrays, **state.values)  # type: ignore[arg-type]


def _widened(vectors: np.ndarray, extra: np.ndarray | float) -> np.ndarray:
    """With `extra` in a pair of its own, so that it gets all 16 points."""
    count, dim = vectors.shape
    wide = np.zeros((count, dim + dim % 2 + 2), np.float32)
    wide[:, :dim], wide[:, -1] = vectors, extra
    return wide


def _faiss(threads: int) -> ModuleType:
    """Only large catalogues pay for the import. The number of threads holds for the calling thread."""
    import faiss

    faiss.omp_set_num_threads(threads)
    return faiss
