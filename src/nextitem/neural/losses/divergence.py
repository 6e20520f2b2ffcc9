"""COTREC's divergence, which keeps its two views of a session apart."""

import math
from typing import Any

import torch
from torch import Tensor

from nextitem.neural.batch import Targets
from nextitem.neural.layers.fast import halved, halving_pays, unit
from nextitem.neural.losses.softmax import ABSENT


def divergence(views: tuple[Tensor, Tensor], vectors: Tensor, targets: Targets, epsilon: float) -> Tensor:
    """The mean of KL(P(s, X) ‖ P(s, X + Δ_u)) + KL(P(u, X) ‖ P(u, X + Δ_s)) for the views s and u [cases, d].

    P(v, X) is softmax(X v), and Δ_v is the gradient of the cross-entropy under it with each row scaled to length
    `epsilon`. `vectors` [cases + m, d] are the rows of X for the targets and then for the negatives. As in the
    cross-entropy, a case's target counts exactly and the weighted negatives stand for all other items.
    """
    return _Divergence.apply(*views, vectors, targets, epsilon)


class _Columns:
    """`vectors` as the columns of a matrix over the cases: each case's own target, the negatives, and any padding."""

    def __init__(self, vectors: Tensor, cases: int) -> None:
        self._own, shared = vectors[:cases], torch.nn.functional.pad(vectors[cases:], (0, 0, 1, 0))
        self._count = len(shared)
        self.shared = halved(shared) if halving_pays(self._own, shared) else shared

    def products(self, sessions: Tensor) -> Tensor:
        matrix = sessions.to(self.shared.dtype) @ self.shared.T
        matrix[:, 0] = (sessions * self._own).sum(1)
        return matrix

    def by_session(self, matrix: Tensor) -> Tensor:
        """[cases, d] the gradient of the sessions, where `matrix` is that of `products`."""
        return matrix[:, :1] * self._own + matrix @ self.shared

    def by_vector(self, matrix: Tensor, sessions: Tensor) -> Tensor:
        """[cases + m, d] the same for the vectors."""
        return torch.cat([matrix[:, :1] * sessions, (matrix.T @ sessions.to(matrix.dtype))[1 : self._count]])


class _Divergence(torch.autograd.Function):
    """With D the logits' shift less its mean under P, a KL is ln Σ P e^D. Let Q be P e^D, scaled to sum to 1.

    The gradient is Q − P for the shift and Q − P − P D for the logits. It is worked out beside the value, in a few
    matrices that are reused in place.
    """

    @staticmethod
    def forward(context: Any, first: Tensor, second: Tensor, vectors: Tensor, *given: Any) -> Tensor:
        (targets, epsilon), views, cases = given, (first, second), len(first)
        columns, (repeats, places) = _Columns(vectors, cases), _copies(targets)
        log_weights = targets.negatives.log_weights
        bias = torch.nn.functional.pad(log_weights, (1, len(columns.shared) - 1 - len(log_weights)), value=ABSENT)
        bias[0] = 0
        chances, shifts, every_case = [], [], torch.arange(cases, device=first.device)
        for sessions in views:
            logits = columns.products(sessions).add_(bias.to(columns.shared.dtype))
            logits[every_case, repeats] += (repeats > 0) * ABSENT
            chances.append(torch.softmax(logits, 1, out=logits))
            slopes = columns.by_vector(logits, sessions)
            slopes[:cases] -= sessions
            slopes[cases:] /= log_weights.exp()[:, None]  # an item by itself, and not all that it stands for
            shifts.append(epsilon * unit(torch.zeros_like(slopes).index_add_(0, places, slopes))[places])

        total, d_views, d_vectors = vectors.new_zeros(()), [], torch.zeros_like(vectors)
        for sessions, own, shift in zip(views, chances, reversed(shifts), strict=True):
            moved = _Columns(shift, cases)
            change = moved.products(sessions)
            change -= (own * change).sum(1, keepdim=True)
            peaks = change.amax(1, keepdim=True)
            shifted = (change - peaks).mul_(math.log2(math.e)).exp2_().mul_(own)  # exp2 is the faster on some CPUs
            sums = shifted.sum(1, keepdim=True)
            total += (sums.to(total.dtype).log() + peaks).sum()
            d_change = shifted.div_(sums).sub_(own)
            d_sessions = moved.by_session(d_change)
            d_logits = d_change.sub_(change.mul_(own))
            d_views.append(d_sessions + columns.by_session(d_logits))
            d_vectors += columns.by_vector(d_logits, sessions)
        context.save_for_backward(*d_views, d_vectors)
        return total / cases

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        share = outer / len(context.saved_tensors[0])
        return *(gradient * share for gradient in context.saved_tensors), None, None


def _copies(targets: Targets) -> tuple[Tensor, Tensor]:
    """[cases] the column in which a target comes again as a negative, or 0.

    And [cases + m], for each vector, one that holds the same item: there the gradients of all its copies meet.
    """
    items, drawn = targets.items, targets.negatives.items
    found = torch.searchsorted(drawn, items).clamp_(max=len(drawn) - 1)
    was_drawn = drawn[found] == items
    ordered, order = items.sort()
    places = torch.where(was_drawn, len(items) + found, order[torch.searchsorted(ordered, items)])
    return (1 + found) * was_drawn, torch.cat([places, len(items) + torch.arange(len(drawn), device=items.device)])
