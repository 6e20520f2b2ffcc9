"""Products of a fixed sparse matrix with dense vectors."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from nextitem.neural.device import to_device
from nextitem.neural.layers.embedding import Touched, look_up
from nextitem.neural.layers.fast import halving_pays

_CPU = torch.device("cpu")
_LEAST_HALVED_ENTRIES = 100_000


class Spread(NamedTuple):
    """Vectors after propagation. A step needs few of the rows, so only those are widened and get a gradient."""

    table: Tensor  # [size, d], perhaps in bfloat16
    touched: Touched
    factor: float = 1.0

    def __call__(self, rows: Tensor | None = None) -> Tensor:
        """[n] → [n, d], or all rows."""
        rows = torch.arange(len(self.table), device=self.table.device) if rows is None else rows
        found = look_up(self.table, rows, self.touched).float()
        return found if self.factor == 1 else found * self.factor


class Graph(nn.Module):
    """A square sparse matrix A. Its transpose is kept beside it for the backward pass, and is not saved."""

    def __init__(self, matrix: csr_array, device: torch.device = _CPU) -> None:
        super().__init__()
        self.matrix = _Rows(matrix, device, saved=True)
        self.transpose = _Rows(matrix.T.tocsr(), device, saved=False)

    @classmethod
    def without_edges(cls, size: int) -> Graph:
        return cls(csr_array((size, size)))

    def powers(self, vectors: Tensor, layers: int) -> list[Spread]:
        """A X, …, A^layers X for `vectors` X [size, d]."""
        table, powers = vectors.to(self._precision(vectors)), []
        for _ in range(layers):
            touched: Touched = []
            table = _Polynomial.apply(table, self, 1, False, touched)
            powers.append(Spread(table, touched))
        return powers

    def mean_of_powers(self, vectors: Tensor, layers: int) -> Spread:
        """The mean of X, A X, …, A^layers X."""
        touched: Touched = []
        table = _Polynomial.apply(vectors.to(self._precision(vectors)), self, layers, True, touched)
        return Spread(table, touched, 1 / (layers + 1))

    def _precision(self, vectors: Tensor) -> torch.dtype:
        """A product's time goes into fetching rows, so training fetches half the bytes. Sums stay in float32."""
        large = vectors.is_cpu and len(self.matrix.values) > _LEAST_HALVED_ENTRIES
        return torch.bfloat16 if large and torch.is_grad_enabled() and halving_pays(vectors, vectors) else vectors.dtype


class _Rows(nn.Module):
    """Compressed rows as three dense buffers, which move between devices and are saved like any others."""

    offsets: Tensor
    columns: Tensor
    values: Tensor

    def __init__(self, matrix: csr_array, device: torch.device, saved: bool) -> None:
        super().__init__()
        matrix.sum_duplicates()
        self.register_buffer("offsets", to_device(matrix.indptr.astype(np.int32), device), saved)
        self.register_buffer("columns", to_device(matrix.indices.astype(np.int32), device), saved)
        self.register_buffer("values", to_device(matrix.data.astype(np.float32), device), saved)

    def times(self, vectors: Tensor) -> Tensor:
        # On a CPU, bags are six times as fast as the sparse product. On a GPU, they wait for the longest row.
        return self.as_bags(vectors) if vectors.is_cpu else self.as_sparse(vectors)

    def as_bags(self, vectors: Tensor) -> Tensor:
        weights = self.values.to(vectors.dtype)
        return nn.functional.embedding_bag(
            self.columns, vectors, self.offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    def as_sparse(self, vectors: Tensor) -> Tensor:
        size = len(vectors)
        if not len(self.values):
            return torch.zeros_like(vectors)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch calls this layout a beta
            matrix = torch.sparse_csr_tensor(
                self.offsets, self.columns, self.values, (size, size), device=vectors.device, check_invariants=False
            )
        return matrix @ vectors

    def polynomial(self, vectors: Tensor, degree: int, summed: bool) -> Tensor:
        """A^degree X, or the sum of that and all lower powers."""
        total = vectors = vectors.contiguous()
        for _ in range(degree):
            total = self.times(total).add_(vectors) if summed else self.times(total)
        return total


class _Polynomial(torch.autograd.Function):
    """The gradient is the same polynomial in the transpose, so no layer has to be kept."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, graph: Graph, degree: int, summed: bool, touched: Touched) -> Tensor:
        context.graph, context.form, context.touched = graph, (degree, summed), touched
        return graph.matrix.polynomial(vectors.detach(), degree, summed)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """`gradient` is the next power's, or zeros. Nothing else holds it, since users get only `Spread`."""
        while context.touched:
            gradient.index_add_(0, *context.touched.pop())
        return context.graph.transpose.polynomial(gradient, *context.form), None, None, None, None
