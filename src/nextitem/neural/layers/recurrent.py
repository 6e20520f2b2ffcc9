"""A GRU over ragged rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nextitem.core.ragged import offsets_of, row_of
from nextitem.neural.batch import Batch
from nextitem.neural.device import to_device


class RaggedGRU(nn.Module):
    """The equations of `torch.nn.GRU`, with its gate order (reset, update, new).

    On a CPU, torch's own allocates a batch-sized gradient at every time step. Here the backward pass is written out,
    so a step costs one matrix product and a few small operations in each direction.
    """

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, 3 * hidden)
        self.from_state = nn.Linear(hidden, 3 * hidden)
        for layer in (self.from_input, self.from_state):
            for gate in layer.weight.data.chunk(3):
                nn.init.xavier_uniform_(gate)
            nn.init.zeros_(layer.bias)

    def forward(self, inputs: Tensor, batch: Batch, initial: Tensor | None = None) -> Tensor:
        """`inputs` [events, inputs] and `initial` [rows, hidden] → the state after each event [events, hidden]."""
        return self.over(inputs, batch.queries.offsets, initial)

    def over(self, inputs: Tensor, offsets: np.ndarray, initial: Tensor | None = None) -> Tensor:
        """The same for any non-empty rows, such as a user's sessions."""
        if len(offsets) == 2 and inputs.is_cpu and not torch.is_grad_enabled():  # one request, which needs no ordering
            start = inputs.new_zeros(1, self.from_state.in_features) if initial is None else initial
            weights = [self.from_input.weight, self.from_state.weight, self.from_input.bias, self.from_state.bias]
            return torch.gru(inputs[:, None], start[None], weights, True, 1, 0.0, False, False, False)[0][:, 0]
        lengths, rows = np.diff(offsets), row_of(offsets)
        longest_first = np.argsort(-lengths, kind="stable")
        steps = np.arange(len(rows)) - offsets[rows]
        active = np.bincount(steps)  # [longest] rows that reach each step
        slots = offsets_of(active)[steps] + np.argsort(longest_first)[rows]  # [events] places in step-major order

        def reorder(values: Tensor, order: np.ndarray) -> Tensor:
            return values.index_select(0, to_device(order, values.device))

        weight, bias = self.from_state.weight, self.from_state.bias
        start = inputs.new_zeros(len(lengths), weight.shape[1]) if initial is None else reorder(initial, longest_first)
        driven = self.from_input(reorder(inputs, np.argsort(slots)))
        return reorder(_Recurrence.apply(driven, start, weight, bias, active.tolist()), slots)


class _Recurrence(torch.autograd.Function):
    """Step t works on the first `active[t]` rows. All tensors are in step-major order."""

    @staticmethod
    def forward(context: Any, driven: Tensor, start: Tensor, weight: Tensor, bias: Tensor, active: list[int]) -> Tensor:
        size = weight.shape[1]
        recurrent = torch.empty_like(driven)  # [events, 3 · size]
        gates, fresh, states = (driven.new_empty(len(driven), width * size) for width in (2, 1, 1))
        columns = (*driven.split(2 * size, 1), recurrent, *recurrent.split(2 * size, 1), gates, *gates.split(size, 1))
        state, transposed, previous = start, weight.T, []
        for count, in_gates, in_fresh, own, own_gates, own_fresh, both, reset, update, new, out in zip(
            active, *(column.split(active) for column in (*columns, fresh, states)), strict=True
        ):
            state = state[:count]
            previous.append(state)
            torch.addmm(bias, state, transposed, out=own)
            torch.add(in_gates, own_gates, out=both).sigmoid_()
            torch.addcmul(in_fresh, reset, own_fresh, out=new).tanh_()
            state = torch.lerp(new, state, update, out=out)
        context.active = active
        context.save_for_backward(weight, torch.cat(previous), recurrent[:, 2 * size :], gates, fresh)
        return states

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        weight, previous, own_fresh, gates, fresh = context.saved_tensors
        active, size = context.active, weight.shape[1]
        reset, update = gates.split(size, 1)
        # How each event's state moves with the three recurrent terms does not depend on later steps.
        by_fresh = (1 - update).mul_(1 - fresh * fresh)
        by_recurrent = gates.new_empty(len(gates), 3, size)
        torch.mul(by_fresh, reset, out=by_recurrent[:, 2])
        torch.mul(by_recurrent[:, 2], (1 - reset).mul_(own_fresh), out=by_recurrent[:, 0])
        torch.mul((1 - update).mul_(update), previous - fresh, out=by_recurrent[:, 1])

        d_states = gradient.clone(memory_format=torch.contiguous_format)
        d_start = gradient.new_zeros(active[0], size)
        steps = d_states.split(active)
        earlier = (d_start, *steps[:-1])
        for count, d_state, d_earlier, terms, kept in reversed(
            list(zip(active, steps, earlier, by_recurrent.split(active), update.split(active), strict=True))
        ):
            terms.mul_(d_state[:, None])
            d_earlier[:count].addcmul_(d_state, kept).addmm_(terms.view(count, -1), weight)
        d_recurrent = by_recurrent.view(len(gates), -1)
        d_weight, d_bias = d_recurrent.T @ previous, d_recurrent.sum(0)
        torch.mul(by_fresh, d_states, out=by_recurrent[:, 2])  # the input's gradient differs only in this third
        return d_recurrent, d_start, d_weight, d_bias, None
