"""Large dense products in training, which a device that has bfloat16 makes in that."""

from typing import Any

import torch
from torch import Tensor, nn

from nextitem.neural.layers.fast import halved, halving_pays


class Linear(nn.Linear):
    """For [n, d] inputs with a row for each event or token, which are many."""

    def forward(self, values: Tensor) -> Tensor:
        return dot_products(values, self.weight, self.bias)


def dot_products(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """[n, d], [m, d] and [m] → [n, m]. Outside training it is always in full precision."""
    if torch.is_grad_enabled() and halving_pays(left, right):
        products = _Halved.apply(left, right)
        return products if bias is None else products.add_(bias)
    return nn.functional.linear(left, right, bias)


class _Halved(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        rows, columns = len(left), len(right)
        left, right = halved(left), halved(right)
        context.save_for_backward(left, right)
        return (left @ right.T)[:rows, :columns].float()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        left, right = context.saved_tensors
        rows, columns = gradient.shape
        padded = left.new_empty(len(left), len(right))
        padded[:rows, :columns], padded[:rows, columns:], padded[rows:] = gradient, 0, 0
        for_left, for_right = context.needs_input_grad
        d_left = (padded @ right)[:rows].float() if for_left else None
        return d_left, (padded.T @ left)[:columns].float() if for_right else None
