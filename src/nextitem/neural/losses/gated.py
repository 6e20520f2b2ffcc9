"""The softmax's denominator where logits pass through a gate."""

from typing import Any

import torch
from torch import Tensor

from nextitem.neural.batch import Targets
from nextitem.neural.layers.fast import halved, halving_pays
from nextitem.neural.layers.gate import Candidates, Sides
from nextitem.neural.layers.ragged import row_max, row_sum
from nextitem.neural.losses.softmax import ABSENT, Overrides


def log_totals(
    sides: Sides, target_logits: Tensor, negatives: Candidates, targets: Targets, overrides: Overrides | None = None
) -> Tensor:
    """[cases] ln Σ_v exp(logit_v). Targets and overrides enter exactly, and the negatives estimate the rest."""
    every_case = torch.arange(len(target_logits), device=target_logits.device)
    apart = [targets.items] if targets.barred is None else [targets.items, targets.barred]
    cases = torch.cat([every_case] * len(apart) + ([overrides.cases] if overrides else []))
    items = torch.cat(apart + ([overrides.items] if overrides else []))
    drawn, log_weights = targets.negatives
    columns = torch.searchsorted(drawn, items).clamp_(max=len(drawn) - 1)
    penalties = (drawn.index_select(0, columns) == items) * ABSENT
    rest = _LogSumExp.apply(*sides, *negatives, log_weights, cases * len(drawn) + columns, penalties)
    totals = torch.logaddexp(rest, target_logits)
    if overrides is None:
        return totals
    cases, items, logits = overrides
    for counted in apart:
        logits = logits.masked_fill(items == counted.index_select(0, cases), ABSENT)
    peaks = row_max(logits, cases, totals)
    others = row_sum((logits - peaks.index_select(0, cases)).exp(), cases, len(totals))
    return ((totals - peaks).exp() + others).log() + peaks


class _LogSumExp(torch.autograd.Function):
    """Over `Sides.logits`. Three [cases, m] matrices are made once and reused in place, where autograd makes ten."""

    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        session, taste, case_leans, vectors, item_leans, log_weights, cells, penalties = inputs
        difference, columns, dtype = session - taste, len(vectors), session.dtype
        if halving_pays(session, vectors):
            vectors, item_leans, log_weights = halved(vectors), halved(item_leans), halved(log_weights, ABSENT)
            difference, taste, case_leans = halved(difference), halved(taste), halved(case_leans)
            cells = cells + cells // columns * (len(vectors) - columns)
        gates = (case_leans[:, None] + item_leans).sigmoid_()
        lift = (difference @ vectors.T).mul_(gates)
        matrix = torch.addmm(log_weights, taste, vectors.T).add_(lift)
        matrix.view(-1).index_add_(0, cells, penalties.to(matrix.dtype))
        peaks = matrix.amax(1).to(dtype)
        torch.softmax(matrix, 1, out=matrix)
        by_difference = gates.mul_(matrix)  # P λ
        by_lean = lift.mul_(matrix - by_difference)  # P λ (1 − λ) (h − p)·e
        context.save_for_backward(taste, difference, vectors, matrix, by_difference, by_lean)
        context.columns = columns
        return (peaks - matrix.amax(1).to(dtype).log())[: len(session)]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        taste, difference, vectors, by_taste, by_difference, by_lean = context.saved_tensors
        rows, columns, column = len(gradient), context.columns, gradient[:, None]
        weights = column if vectors.dtype == gradient.dtype else halved(column)
        d_session = (by_difference @ vectors)[:rows] * column
        d_taste = (by_taste @ vectors)[:rows] * column - d_session
        d_vectors = (by_taste.T @ (taste * weights)).addmm_(by_difference.T, difference * weights)
        d_items = (each[:columns].to(gradient.dtype) for each in (d_vectors, (weights.T @ by_lean)[0]))
        return d_session, d_taste, by_lean.sum(1)[:rows] * gradient, *d_items, None, None, None
