"""The contrastive losses of S²-DHCN and COTREC, which compare two views of each session. All are means over cases."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from nextitem.neural.batch import Targets
from nextitem.neural.device import to_device
from nextitem.neural.layers.fast import top_places, unit
from nextitem.neural.layers.products import dot_products
from nextitem.neural.losses.softmax import ABSENT

_PICKS = 10
_LOWEST_RANK = 5000
_TEMPERATURE = 0.2


class View(NamedTuple):
    sessions: Tensor  # [cases, d]
    latest: Tensor  # [cases, d] the vector of each session's latest item
    candidates: Tensor  # [m, d] the vectors of the step's items


def discrimination(sessions: Tensor, others: Tensor) -> Tensor:
    """−ln σ(s·u) − ln(1 − σ(s̃·u)) for s and u [cases, d], where s̃ has its rows and columns shuffled."""
    rows, columns = (to_device(torch.randperm(size), sessions.device) for size in sessions.shape)
    shuffled = sessions.index_select(0, rows).index_select(1, columns)
    return (softplus(-(sessions * others).sum(1)) + softplus((shuffled * others).sum(1))).mean()


def cotraining(first: View, second: View, catalogue: int) -> Tensor:
    """Each view learns to prefer the other's 10 best candidates to 10 drawn from the other's ranks 11 to 5,000.

    Where the candidates are a sample of the `catalogue`, that lowest rank shrinks in proportion.
    """
    count = len(first.candidates)
    if count < 2:
        return first.sessions.new_zeros(())
    depth = min(max(_LOWEST_RANK * count // catalogue, 2 * _PICKS), count)
    return _contrast(first, picks(second, depth)) + _contrast(second, picks(first, depth))


@torch.no_grad()
def picks(view: View, depth: int) -> Tensor:
    """[cases, 2k] a view's k best candidates, and then k others from among its `depth` best."""
    count = min(_PICKS, depth // 2)
    with torch.enable_grad():  # which marks this as training, where half precision will do
        scores = dot_products(view.sessions.detach(), view.candidates.detach())
    leaders = top_places(scores, depth)
    best = top_places(scores.gather(1, leaders), count)
    drawn = top_places(torch.rand_like(leaders, dtype=scores.dtype).scatter_(1, best, -1.0), count)
    return leaders.gather(1, torch.cat([best, drawn], 1))


def _contrast(view: View, picked: Tensor) -> Tensor:
    items = view.candidates.index_select(0, picked.view(-1)).view(*picked.shape, -1)  # [cases, 2k, d]
    anchors = unit(view.latest + view.sessions) / _TEMPERATURE
    logits = (unit(items + view.sessions[:, None]) * anchors[:, None]).sum(2)
    return (logits.logsumexp(1) - logits[:, : picked.shape[1] // 2].logsumexp(1)).mean()


def divergence(views: tuple[Tensor, Tensor], vectors: Tensor, targets: Targets, epsilon: float) -> Tensor:
    """KL(P(s, X) ‖ P(s, X + Δ_u)) + KL(P(u, X) ‖ P(u, X + Δ_s)) for the views' sessions s and u [cases, d].

    P(v, X) is softmax(X v), and Δ_v is the gradient of the cross-entropy under it with each row scaled to length
    `epsilon`. `vectors` [cases + m, d] are the rows of X for the targets and then for the negatives. As in the
    cross-entropy, a case's target counts exactly and the weighted negatives stand for all other items.
    """
    drawn, log_weights = targets.negatives
    columns = torch.searchsorted(drawn, targets.items).clamp_(max=len(drawn) - 1)
    was_drawn = drawn[columns] == targets.items
    offsets = vectors.new_zeros(len(columns), 1 + len(drawn))
    offsets[:, 1:] = log_weights
    offsets.scatter_add_(1, 1 + columns[:, None], was_drawn[:, None] * ABSENT)  # a target counts only once
    # Each row of `vectors` names one row that holds the same item, where the gradients of all its copies meet.
    ordered, order = targets.items.sort()
    places = torch.where(was_drawn, len(columns) + columns, order[torch.searchsorted(ordered, targets.items)])
    places = torch.cat([places, torch.arange(len(columns), len(vectors), device=places.device)])

    logs = [_logits(sessions, vectors).add_(offsets).log_softmax(1) for sessions in views]
    chances = [log.exp() for log in logs]
    total = vectors.new_zeros(())
    for own, other in ((0, 1), (1, 0)):
        shift = epsilon * _direction(views[other], chances[other], log_weights, places)
        shifted = _logits(views[own], shift).add_(logs[own]).log_softmax(1)
        total = total + (chances[own] * (logs[own] - shifted)).sum()
    return total / len(columns)


def _logits(sessions: Tensor, vectors: Tensor) -> Tensor:
    """[cases, 1 + m] of each case's own target, and of the negatives."""
    targets, negatives = vectors.split([len(sessions), len(vectors) - len(sessions)])
    return torch.cat([(sessions * targets).sum(1, keepdim=True), dot_products(sessions, negatives)], 1)


@torch.no_grad()
def _direction(sessions: Tensor, chances: Tensor, log_weights: Tensor, places: Tensor) -> Tensor:
    """[cases + m, d] the unit gradient of the cross-entropy for each item, by itself and not for all it stands for."""
    parts = torch.cat([(chances[:, :1] - 1) * sessions, chances[:, 1:].T @ sessions / log_weights.exp()[:, None]])
    return unit(torch.zeros_like(parts).index_add_(0, places, parts)).index_select(0, places)
