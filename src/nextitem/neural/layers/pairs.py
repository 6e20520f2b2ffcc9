"""Products between chosen pairs of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextitem.core.compiled import loose_kernel
from nextitem.neural.layers.ragged import row_sum


def pair_dots(left: Tensor, right: Tensor, left_rows: Tensor, right_rows: Tensor) -> Tensor:
    """[pairs] `left[left_rows[p]] · right[right_rows[p]]`. On a CPU no [pairs, d] tensor is made."""
    if left.is_cpu:
        return _PairDots.apply(left, right, left_rows, right_rows)
    return (left.index_select(0, left_rows) * right.index_select(0, right_rows)).sum(1)


def weighted_sums(vectors: Tensor, sources: Tensor, weights: Tensor, rows: Tensor, count: int) -> Tensor:
    """[count, d], where each pair p adds `weights[p] * vectors[sources[p]]` to the row `rows[p]`."""
    if vectors.is_cpu:
        return _WeightedSums.apply(vectors, sources, weights, rows, count)
    return row_sum(vectors.index_select(0, sources) * weights[:, None], rows, count)


def times_rows(left: Tensor, right: Tensor, rows: Tensor) -> Tensor:
    """[n, d] `left * right[rows]`. On a CPU the second factor is not made."""
    if left.is_cpu:
        return _TimesRows.apply(left, right, rows)
    return left * right.index_select(0, rows)


def run_kernel(kernel: Callable[..., Any], *tensors: Tensor) -> Any:
    return kernel(*(tensor.detach().contiguous().numpy() for tensor in tensors))


class _TimesRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        context.save_for_backward(*inputs)
        return torch.from_numpy(run_kernel(_times, *inputs))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *map(torch.from_numpy, run_kernel(_untimes, *context.saved_tensors, gradient)), None


@loose_kernel
def _times(left: np.ndarray, right: np.ndarray, rows: np.ndarray) -> np.ndarray:
    products = np.empty_like(left)
    for place, row in enumerate(rows):
        for column in range(left.shape[1]):
            products[place, column] = left[place, column] * right[row, column]
    return products


@loose_kernel
def _untimes(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    d_left, d_right = np.empty_like(left), np.zeros_like(right)
    for place, row in enumerate(rows):
        for column in range(left.shape[1]):
            d_left[place, column] = gradient[place, column] * right[row, column]
            d_right[row, column] += gradient[place, column] * left[place, column]
    return d_left, d_right


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        context.save_for_backward(*inputs)
        return torch.from_numpy(run_kernel(_dots, *inputs))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        left, right, left_rows, right_rows = context.saved_tensors
        d_left = _sums(right, right_rows, gradient, left_rows, len(left))
        return d_left, _sums(left, left_rows, gradient, right_rows, len(right)), None, None


class _WeightedSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, sources: Tensor, weights: Tensor, rows: Tensor, count: int) -> Tensor:
        context.save_for_backward(vectors, sources, weights, rows)
        return _sums(vectors, sources, weights, rows, count)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, None, None]:
        vectors, sources, weights, rows = context.saved_tensors
        d_weights = torch.from_numpy(run_kernel(_dots, vectors, gradient, sources, rows))
        return _sums(gradient, rows, weights, sources, len(vectors)), None, d_weights, None, None


def _sums(vectors: Tensor, sources: Tensor, weights: Tensor, rows: Tensor, count: int) -> Tensor:
    sums = vectors.new_zeros(count, vectors.shape[1])
    run_kernel(_add, vectors, sources, weights, rows, sums)
    return sums


@loose_kernel
def _dots(left: np.ndarray, right: np.ndarray, left_rows: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
    dots = np.zeros(len(left_rows), left.dtype)
    for pair in range(len(dots)):
        ours, theirs, total = left_rows[pair], right_rows[pair], dots[pair]
        for column in range(left.shape[1]):
            total += left[ours, column] * right[theirs, column]
        dots[pair] = total
    return dots


@loose_kernel
def _add(vectors: np.ndarray, sources: np.ndarray, weights: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    for pair in range(len(weights)):
        source, row, weight = sources[pair], rows[pair], weights[pair]
        for column in range(vectors.shape[1]):
            sums[row, column] += weight * vectors[source, column]
