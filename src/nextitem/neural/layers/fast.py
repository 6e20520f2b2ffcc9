"""Stand-ins for torch operations that are several times slower than they need be on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextitem.core.compiled import kernel

_SHORTEST = 1e-4  # A weight decay can take a row to zero, and the gradient of its direction would then overflow.
_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()
_FIRST_BFLOAT16_GPU = (8, 0)
_LEAST_HALVED_CELLS = 2**17
_ROW_MULTIPLE, _LEAST_PADDED_ROWS = 64, 512


def halving_pays(left: Tensor, right: Tensor) -> bool:
    """Whether the device multiplies two such matrices several times as fast in bfloat16, sums staying in float32."""
    if len(left) * len(right) < _LEAST_HALVED_CELLS or left.dtype != torch.float32:
        return False
    return _HAS_BFLOAT16 if left.is_cpu else torch.cuda.get_device_capability(left.device) >= _FIRST_BFLOAT16_GPU


def halved(values: Tensor, padding: float = 0.0) -> Tensor:
    """A bfloat16 copy. A long one gets rows of `padding`, because each new shape costs the library a compilation."""
    if len(values) < _LEAST_PADDED_ROWS:
        return values.bfloat16()
    result = values.new_empty(len(values) + -len(values) % _ROW_MULTIPLE, *values.shape[1:], dtype=torch.bfloat16)
    result[: len(values)], result[len(values) :] = values, padding
    return result


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    """Inverted dropout. Torch's own draws a random number for each value; here one draw serves four."""
    if not training or share == 0:
        return values
    count = values.numel()
    noise = torch.empty((count + 3) // 4, dtype=torch.int64, device=values.device).random_(-(2**63), None)
    draws, bar = noise.view(torch.int16)[:count], round(share * 2**16) - 2**15
    if values.is_cpu and values.dtype == torch.float32:
        return _Dropout.apply(values, draws, bar, 1 / (1 - share))
    return values * ((draws >= bar).view(values.shape) / (1 - share))


class _Dropout(torch.autograd.Function):
    """One pass in each direction, where making and applying a mask takes five."""

    @staticmethod
    def forward(context: Any, values: Tensor, draws: Tensor, bar: int, scale: float) -> Tensor:
        context.mask = draws.numpy(), bar, np.float32(scale)
        return _Dropout.backward(context, values)[0]

    @staticmethod
    def backward(context: Any, values: Tensor) -> tuple[Tensor, None, None, None]:
        kept = torch.empty(values.shape)
        draws, bar, scale = context.mask
        _keep(values.detach().contiguous().view(-1).numpy(), draws, bar, scale, kept.view(-1).numpy())
        return kept, None, None, None


@kernel
def _keep(values: np.ndarray, draws: np.ndarray, bar: int, scale: float, kept: np.ndarray) -> None:
    for place in range(len(values)):
        kept[place] = values[place] * (scale if draws[place] >= bar else np.float32(0))


def unit(vectors: Tensor) -> Tensor:
    """Scales each vector along the last axis to length 1."""
    if vectors.requires_grad:
        return _Unit.apply(vectors)
    return vectors / _length(vectors)


def _length(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp_(min=_SHORTEST)


class _Unit(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        lengths = _length(vectors)
        units = vectors / lengths
        context.save_for_backward(units, lengths)
        return units

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        units, lengths = context.saved_tensors
        return torch.addcmul(gradient, units, (gradient * units).sum(-1, keepdim=True), value=-1).div_(lengths)
