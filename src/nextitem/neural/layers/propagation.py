"""Products of a fixed sparse matrix with dense vectors."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from nextitem.neural.device import to_device
from nextitem.neural.layers.fast import halving_pays

_CPU = torch.device("cpu")
_LEAST_HALVED_ENTRIES = 100_000


class Graph(nn.Module):
    """A square sparse matrix A. Its transpose is kept beside it for the backward pass, and is not saved."""

    def __init__(self, matrix: csr_array, device: torch.device = _CPU) -> None:
        super().__init__()
        self.matrix = _Rows(matrix, device, saved=True)
        self.transpose = _Rows(matrix.T.tocsr(), device, saved=False)

    @classmethod
    def without_edges(cls, size: int) -> "Graph":
        return cls(csr_array((size, size)))

    def forward(self, vectors: Tensor) -> Tensor:
        """A X for `vectors` X [size, d]."""
        return _Product.apply(vectors, self, self._precision(vectors))

    def mean_of_powers(self, vectors: Tensor, layers: int) -> Tensor:
        """The mean of X, A X, …, A^layers X."""
        return _MeanOfPowers.apply(vectors, self, layers, self._precision(vectors))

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

    def mean_of_powers(self, vectors: Tensor, layers: int, precision: torch.dtype) -> Tensor:
        total = share = (vectors.to(precision) / (layers + 1)).contiguous()
        for _ in range(layers):
            total = self.times(total).add_(share)
        return total.to(vectors.dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, graph: Graph, precision: torch.dtype) -> Tensor:
        context.graph, context.precision = graph, precision
        return graph.matrix.times(vectors.detach().to(precision).contiguous()).to(vectors.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.graph.transpose.times(gradient.to(context.precision).contiguous()).to(gradient.dtype), None, None


class _MeanOfPowers(torch.autograd.Function):
    """The gradient is the same polynomial in the transpose, so no layer has to be kept."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, graph: Graph, layers: int, precision: torch.dtype) -> Tensor:
        context.graph, context.arguments = graph, (layers, precision)
        return graph.matrix.mean_of_powers(vectors.detach(), layers, precision)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return context.graph.transpose.mean_of_powers(gradient, *context.arguments), None, None, None
