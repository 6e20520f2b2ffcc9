"""Products between chosen pairs of rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextitem.core.compiled import loose_kernel


def pair_dots(left: Tensor, right: Tensor, left_rows: Tensor, right_rows: Tensor) -> Tensor:
    """[pairs] `left[left_rows[p]] · right[right_rows[p]]`. On a CPU no [pairs, d] tensor is made."""
    if left.is_cpu:
        return _PairDots.apply(left.contiguous(), right.contiguous(), left_rows, right_rows)
    return (left.index_select(0, left_rows) * right.index_select(0, right_rows)).sum(1)


def times_rows(left: Tensor, right: Tensor, rows: Tensor) -> Tensor:
    """[n, d] `left * right[rows]`. On a CPU the second factor is not made."""
    if left.is_cpu:
        return _TimesRows.apply(left.contiguous(), right.contiguous(), rows)
    return left * right.index_select(0, rows)


class _TimesRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        context.save_for_backward(*inputs)
        return torch.from_numpy(_times(*(tensor.detach().numpy() for tensor in inputs)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        d_left, d_right = _untimes(*(each.detach().numpy() for each in (*context.saved_tensors, gradient.contiguous())))
        return torch.from_numpy(d_left), torch.from_numpy(d_right), None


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
        return torch.from_numpy(_dots(*(tensor.detach().numpy() for tensor in inputs)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        d_left, d_right = _spread(*(tensor.detach().numpy() for tensor in (*context.saved_tensors, gradient)))
        return torch.from_numpy(d_left), torch.from_numpy(d_right), None, None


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
def _spread(
    left: np.ndarray, right: np.ndarray, left_rows: np.ndarray, right_rows: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    d_left, d_right = np.zeros_like(left), np.zeros_like(right)
    for pair in range(len(gradient)):
        ours, theirs, amount = left_rows[pair], right_rows[pair], gradient[pair]
        for column in range(left.shape[1]):
            d_left[ours, column] += amount * right[theirs, column]
        for column in range(left.shape[1]):
            d_right[theirs, column] += amount * left[ours, column]
    return d_left, d_right
