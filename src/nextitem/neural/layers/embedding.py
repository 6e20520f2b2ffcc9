"""An embedding table whose step costs only the rows that it touches."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

type Touched = list[tuple[Tensor, Tensor]]  # indices [n] with their gradient [n, dim]
_fills = ContextVar("fills", default=True)


class Embedding(nn.Module):
    """Calling it looks rows up, and their gradients are noted in `touched` instead of in a table-sized tensor.

    A network that needs the whole table, as graph propagation does, may use `weight` directly as well.
    """

    moments: Tensor  # [rows, 2] the optimiser's memory, saved because an update that starts without it does worse

    def __init__(self, rows: int, dim: int, deviation: float = 0.05) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(rows, dim))
        if _fills.get():
            self.weight.data.normal_(std=deviation)
        self.register_buffer("moments", torch.zeros(rows, 2))
        self.touched: Touched = []

    @staticmethod
    @contextmanager
    def left_unfilled() -> Iterator[None]:
        """For tables that are about to be loaded. Drawing a million rows would take seconds."""
        token = _fills.set(False)
        try:
            yield
        finally:
            _fills.reset(token)

    def forward(self, indices: Tensor) -> Tensor:
        """[n] → [n, dim]"""
        return look_up(self.weight, indices, self.touched)

    def take_gradient(self) -> tuple[Tensor | None, Tensor] | None:
        """The distinct rows [r] that got a gradient since the last call (None for all), and that gradient [r, dim]."""
        parts, self.touched = self.touched, []
        dense, self.weight.grad = self.weight.grad, None
        if dense is None and parts and not self.weight.is_cpu:
            dense = torch.zeros_like(self.weight)  # a GPU sweeps the table sooner than it reports the distinct rows
        if dense is not None:
            for indices, gradient in parts:
                dense.index_add_(0, indices, gradient)
            return None, dense
        if not parts:
            return None
        rows, places = torch.unique(torch.cat([indices for indices, _ in parts]), return_inverse=True)
        total = self.weight.new_zeros(len(rows), self.weight.shape[1])
        return rows, total.index_add_(0, places, torch.cat([gradient for _, gradient in parts]))

    def take_rows(self) -> tuple[Tensor, Tensor]:
        """`take_gradient`, always with its rows."""
        rows, gradient = self.take_gradient() or (None, self.weight.new_zeros(0, self.weight.shape[1]))
        if rows is None:
            rows = gradient.any(1).nonzero()[:, 0]
            gradient = gradient[rows]
        return rows, gradient


def look_up(table: Tensor, indices: Tensor, touched: Touched) -> Tensor:
    """Rows of `table`. Their gradient goes to `touched`, and whoever made the table takes it from there."""
    return _Lookup.apply(table, indices, touched) if torch.is_grad_enabled() else table.index_select(0, indices)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, indices: Tensor, touched: Touched) -> Tensor:
        context.indices, context.touched = indices, touched
        return weight.index_select(0, indices)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, None]:
        context.touched.append((context.indices, gradient))
        return None, None, None
