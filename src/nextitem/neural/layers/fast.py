"""Stand-ins for torch operations that are several times slower than they need be on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_SHORTEST = 1e-4  # A weight decay can take a row to zero, and the gradient of its direction would then overflow.
_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()
_FIRST_BFLOAT16_GPU = (8, 0)
_LEAST_HALVED_CELLS = 2**17
_ROW_MULTIPLE = 64


def halving_pays(left: Tensor, right: Tensor) -> bool:
    """Whether the device multiplies two such matrices several times as fast in bfloat16, sums staying in float32."""
    if len(left) * len(right) < _LEAST_HALVED_CELLS or left.dtype != torch.float32:
        return False
    return _HAS_BFLOAT16 if left.is_cpu else torch.cuda.get_device_capability(left.device) >= _FIRST_BFLOAT16_GPU


def halved(values: Tensor, padding: float = 0.0) -> Tensor:
    """A bfloat16 copy with rows of `padding` added, because each new shape costs the library a compilation."""
    result = values.new_empty(len(values) + -len(values) % _ROW_MULTIPLE, *values.shape[1:], dtype=torch.bfloat16)
    result[: len(values)], result[len(values) :] = values, padding
    return result


def top_places(values: Tensor, count: int) -> Tensor:
    """[rows, count] the columns of each row's largest values, in any order. NumPy selects with SIMD, and torch not."""
    if not values.is_cpu:
        return values.topk(count, sorted=False).indices
    return torch.from_numpy(np.argpartition(values.detach().numpy(), -count, 1)[:, -count:].copy())


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    """Inverted dropout. Torch's own draws a random number for each value; here one draw serves four."""
    if not training or share == 0:
        return values
    count = values.numel()
    noise = torch.empty((count + 3) // 4, dtype=torch.int64, device=values.device).random_(-(2**63), None)
    # Integers at or above the bar become 1 and the others 0, without the slow detour through booleans.
    mask = noise.view(torch.int16)[:count].to(values.dtype).sub_(round(share * 2**16) - 2**15 - 1).clamp_(0, 1)
    return values * mask.view(values.shape).div_(1 - share)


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
