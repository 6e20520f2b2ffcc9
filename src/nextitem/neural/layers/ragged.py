"""Sums and softmaxes within the rows of a flat tensor. `rows[e]` is the row of element e."""

import torch
from torch import Tensor


def row_sum(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """[elements, ...] → [count, ...]"""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, rows, values)


def row_max(values: Tensor, rows: Tensor, floor: Tensor) -> Tensor:
    """The greater of `floor` [count, ...] and each row's largest value, without a gradient."""
    index = rows.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    return floor.detach().scatter_reduce(0, index, values.detach(), "amax")


def row_softmax(logits: Tensor, rows: Tensor, count: int) -> Tensor:
    """[elements, ...] weights that sum to 1 within each row."""
    peaks = row_max(logits, rows, logits.new_full((count, *logits.shape[1:]), -torch.inf))
    weights = (logits - peaks.index_select(0, rows)).exp()
    return weights / row_sum(weights, rows, count).index_select(0, rows)
