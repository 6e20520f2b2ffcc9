"""Softmax cross-entropy over the catalogue, from a weighted sample of it or from all of it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from nextitem.neural.batch import Targets
from nextitem.neural.layers.fast import halved, halving_pays
from nextitem.neural.layers.ragged import row_max, row_sum

# Far below any logit, but finite, so that a row with nothing left in it still has a gradient.
ABSENT = -1e30


class Overrides(NamedTuple):
    """Logits that replace the dot product for a few distinct (case, item) pairs."""

    cases: Tensor  # [pairs]
    items: Tensor  # [pairs]
    logits: Tensor  # [pairs]


def cross_entropy(
    sessions: Tensor,
    target_logits: Tensor,
    negative_vectors: Tensor,
    negative_bias: Tensor | None,
    targets: Targets,
    overrides: Overrides | None = None,
) -> Tensor:
    """The mean of ln Σ_v exp(logit_v) − logit_target, for `sessions` [cases, d] and `negative_vectors` [m, d].

    A case's target and overrides enter its sum exactly, and the negatives estimate the rest.
    """
    every_case = torch.arange(len(sessions), device=sessions.device)
    exact = [(every_case, targets.items)]
    if targets.barred is not None:
        exact.append((every_case, targets.barred))
    if overrides is not None:
        exact.append((overrides.cases, overrides.items))
    cases, items = map(torch.cat, zip(*exact, strict=True))
    drawn, log_weights = targets.negatives
    columns = torch.searchsorted(drawn, items).clamp_(max=len(drawn) - 1)
    penalties = (drawn[columns] == items) * ABSENT
    bias = log_weights if negative_bias is None else log_weights + negative_bias
    rest = log_sum_exp_of_products(sessions, negative_vectors, bias, cases * len(drawn) + columns, penalties)

    if overrides is None:
        return (torch.logaddexp(rest, target_logits) - target_logits).mean()
    cases, items, logits = overrides
    is_target = items == targets.items[cases]
    replaced = row_sum(is_target.to(logits.dtype), cases, len(sessions))
    target_logits = target_logits * (1 - replaced) + row_sum(logits * is_target, cases, len(sessions))
    counted_apart = is_target if targets.barred is None else is_target | (items == targets.barred[cases])
    logits = logits.masked_fill(counted_apart, ABSENT)
    rest = torch.logaddexp(rest, target_logits)
    peaks = row_max(logits, cases, rest)
    total = (rest - peaks).exp() + row_sum((logits - peaks[cases]).exp(), cases, len(sessions))
    return (total.log() + peaks - target_logits).mean()


def log_sum_exp_of_products(left: Tensor, right: Tensor, bias: Tensor, cells: Tensor, penalties: Tensor) -> Tensor:
    """[n] ln Σ_j exp(left_i · right_j + bias_j), with `penalties` added at the flat `cells` of that [n, m] matrix."""
    return _LogSumExp.apply(left, right, bias, cells, penalties)


class _LogSumExp(torch.autograd.Function):
    """This matrix is most of a step's cost, so it is made once, normalised in place and never copied."""

    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor, bias: Tensor, cells: Tensor, penalties: Tensor) -> Tensor:
        context.counts, dtype = (len(left), len(right)), left.dtype
        if halving_pays(left, right):
            left, right, bias = halved(left), halved(right), halved(bias, ABSENT)
            cells = cells + cells // context.counts[1] * (len(right) - context.counts[1])
        matrix = torch.addmm(bias, left, right.T)
        matrix.view(-1).index_add_(0, cells, penalties.to(matrix.dtype))
        peaks = matrix.amax(1).to(dtype)
        torch.softmax(matrix, 1, out=matrix)
        context.save_for_backward(left, right, matrix)
        return (peaks - matrix.amax(1).to(dtype).log())[: context.counts[0]]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right, probabilities = context.saved_tensors
        rows, columns = context.counts
        weights = (gradient if left.dtype == gradient.dtype else halved(gradient))[:, None]
        d_left = (probabilities @ right)[:rows] * gradient[:, None]
        _, for_right, for_bias, *_ = context.needs_input_grad
        d_right = (probabilities.T @ (left * weights))[:columns].to(gradient.dtype) if for_right else None
        d_bias = (weights.T @ probabilities)[0, :columns].to(gradient.dtype) if for_bias else None
        return d_left, d_right, d_bias, None, None
