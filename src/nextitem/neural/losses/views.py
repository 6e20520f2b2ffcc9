"""The contrastive losses of S²-DHCN and COTREC, which compare two views of each session. All are means over cases."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from nextitem.neural.device import to_device
from nextitem.neural.layers.fast import unit
from nextitem.neural.layers.largest import ranked_places
from nextitem.neural.layers.pairs import pair_dots
from nextitem.neural.layers.products import dot_products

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
    """[cases, 2k] a view's k best candidates, and then one from each of k equal stretches of the ranks to `depth`."""
    count = min(_PICKS, depth // 2)
    with torch.enable_grad():  # which marks this as training, where half precision will do
        scores = dot_products(view.sessions.detach(), view.candidates.detach())
    leaders = ranked_places(scores, depth)
    bounds = count + torch.arange(count + 1, device=scores.device) * (depth - count) // count
    drawn = bounds[:-1] + torch.randint(2**30, (len(scores), count), device=scores.device) % bounds.diff()
    return torch.cat([leaders[:, :count], leaders.gather(1, drawn)], 1)


def _contrast(view: View, picked: Tensor) -> Tensor:
    """The cosines of latest + s with item + s, multiplied out so that no pair needs a vector of its own."""
    sessions, items, columns = view.sessions, view.candidates, picked.view(-1)
    cases = torch.arange(len(picked), device=picked.device)[:, None].expand_as(picked).reshape(-1)
    anchors = unit(view.latest + sessions) / _TEMPERATURE
    with_anchor, with_session = (pair_dots(each, items, cases, columns).view_as(picked) for each in (anchors, sessions))
    item_squares = items.square().sum(1).index_select(0, columns).view_as(picked)
    squares = item_squares + 2 * with_session + sessions.square().sum(1, keepdim=True)
    logits = (with_anchor + (anchors * sessions).sum(1, keepdim=True)) * squares.clamp(min=1e-8).rsqrt()
    return (logits.logsumexp(1) - logits[:, : picked.shape[1] // 2].logsumexp(1)).mean()
