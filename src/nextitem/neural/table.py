"""Scoring sessions against every item."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nextitem.core.compiled import loose_kernel

_LEAST_ROUNDED_CELLS = 500_000
_LEAST_ONEDNN_ROWS = 8
_SCAN_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class ItemTable:
    """Every item's `item_vectors` and `item_bias`, worked out once for ranking."""

    vectors: Tensor  # [items, d]
    bias: Tensor | None  # [items]
    codes: Tensor | None = None  # [d, items] int8, which give exactly `vectors` when multiplied by
    steps: Tensor | None = None  # [items]

    @classmethod
    def of(cls, vectors: Tensor, bias: Tensor | None) -> ItemTable:
        """One query's time goes into reading a large table, so such a table is rounded to a byte a number.

        That moves a cosine by about 0.001. Batches use the same rounded values, and so give the same ranking.
        """
        if vectors.numel() < _LEAST_ROUNDED_CELLS:
            return cls(vectors, bias)
        steps = torch.maximum(vectors.amax(1), -vectors.amin(1))[:, None].div_(127).clamp_(min=1e-30)
        codes = (vectors / steps).round_()
        narrow = codes.to(torch.int8).T.contiguous()
        return cls(codes.mul_(steps), bias, narrow, steps[:, 0])

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The vectors and the bias in main memory. The bias is empty where there is none."""
        return self.vectors.numpy(force=True), np.empty(0, "f4") if self.bias is None else self.bias.numpy(force=True)

    def logits(self, sessions: Tensor) -> Tensor:
        """[rows, d] → [rows, items]"""
        plain = sessions.is_cpu and sessions.dtype == torch.float32 and not sessions.requires_grad
        if plain and len(sessions) >= _LEAST_ONEDNN_ROWS and torch.backends.mkldnn.is_available():
            # On AMD's processors this takes under half the time of torch's usual product.
            return torch.ops.mkldnn._linear_pointwise(sessions.contiguous(), self.vectors, self.bias, "none", [], "")
        if plain and self.codes is not None and self.steps is not None:
            rounded = self.codes.numpy(), self.steps.numpy()
            return torch.from_numpy(_scan(sessions.contiguous().numpy(), *rounded, self.arrays[1]))
        return torch.nn.functional.linear(sessions, self.vectors, self.bias)


@loose_kernel
def _scan(sessions: np.ndarray, codes: np.ndarray, steps: np.ndarray, bias: np.ndarray) -> np.ndarray:
    dim, count = codes.shape
    logits = np.zeros((len(sessions), count), np.float32)
    for start in range(0, count, _SCAN_BLOCK):
        stop = min(start + _SCAN_BLOCK, count)
        for row in range(len(sessions)):
            out, session = logits[row, start:stop], sessions[row]
            for axis in range(0, dim - dim % 4, 4):  # four at a time, which quarters the traffic to `out`
                a, b = codes[axis, start:stop], codes[axis + 1, start:stop]
                c, d = codes[axis + 2, start:stop], codes[axis + 3, start:stop]
                p, q, r, s = session[axis], session[axis + 1], session[axis + 2], session[axis + 3]
                for n in range(len(out)):
                    out[n] += p * np.float32(a[n]) + q * np.float32(b[n]) + r * np.float32(c[n]) + s * np.float32(d[n])
            for axis in range(dim - dim % 4, dim):
                a, p = codes[axis, start:stop], session[axis]
                for n in range(len(out)):
                    out[n] += p * np.float32(a[n])
            own_steps, own_bias = steps[start:stop], bias[start:stop]
            for n in range(len(out)):
                out[n] *= own_steps[n]
            for n in range(len(own_bias)):
                out[n] += own_bias[n]
    return logits
