"""Adam for shared weights, and a lighter relative of it for the embedding rows that a step touched."""

import torch
from torch import Tensor
from torch.optim.adam import adam

from nextitem.neural.network import Network

_ROW_MEMORY = 0.99


class Optimiser:
    """A row moves against its gradient, divided by the root of a running mean of that row's squared gradients.

    That needs two numbers a row where Adam needs two copies of the table, and an untouched row costs nothing.
    """

    def __init__(self, network: Network) -> None:
        self._config = network.config
        self._tables, shared = network.tables_and_shared()
        self._moments = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())) for weight in shared
        }

    def tensors(self) -> list[Tensor]:
        """The weights, and what is remembered of their gradients."""
        groups = [(table.weight, table.moments) for table in self._tables]
        shared = [(weight, *moments) for weight, moments in self._moments.items()]
        return [tensor.detach() for group in (*groups, *shared) for tensor in group]

    @torch.no_grad()
    def step(self, pace: float) -> None:
        """Applies and clears the gradients, at `pace` times the configured rates."""
        for table in self._tables:
            if (touched := table.take_gradient()) is not None:
                self._move_rows(table.weight, table.moments, *touched, rate=pace * self._config.embedding_rate)
        if weights := [weight for weight in self._moments if weight.grad is not None]:
            means, squares, steps = map(list, zip(*(self._moments[weight] for weight in weights), strict=True))
            # The function, because constructing torch.optim.Adam imports the compiler stack, which takes a second.
            adam(
                list(weights),
                [weight.grad for weight in weights if weight.grad is not None],
                means,
                squares,
                [],
                steps,
                fused=True,
                decoupled_weight_decay=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=pace * self._config.learning_rate,
                weight_decay=self._config.weight_decay,
                eps=1e-8,
                maximize=False,
            )
            for weight in weights:
                weight.grad = None

    def _move_rows(self, table: Tensor, moments: Tensor, rows: Tensor | None, gradient: Tensor, rate: float) -> None:
        values, running = (whole if rows is None else whole.index_select(0, rows) for whole in (table, moments))
        squares = torch.linalg.vector_norm(gradient, dim=1, keepdim=True).square_().div_(gradient.shape[1])  # [r, 1]
        touched = squares.sign()
        # The second column is the running mean of ones, which corrects the first for having started at zero.
        running.lerp_(torch.cat([squares, touched], 1), touched * (1 - _ROW_MEMORY))
        if self._config.weight_decay:
            values.mul_(1 - rate * self._config.weight_decay * touched)
        sizes = (running[:, :1] / running[:, 1:].clamp(min=1e-8)).sqrt_().add_(1e-8)
        values.addcdiv_(gradient, sizes, value=-rate)
        if rows is not None:
            table.index_copy_(0, rows, values)
            moments.index_copy_(0, rows, running)
