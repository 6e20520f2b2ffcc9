"""How much arithmetic a piece of work does, and how much this machine can do."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.timing import seconds_of

_PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "addmm_": 1, "baddbmm": 1}  # where the left factor is among the arguments


class DenseProducts(TorchDispatchMode):
    """Counts the operations of dense matrix products by type. Sparse and elementwise work is left out."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[torch.dtype] = Counter()

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if (place := _PRODUCTS.get(function.overloadpacket.__name__)) is not None:
            left, right = arguments[place : place + 2]
            if left.layout == right.layout == torch.strided:
                self.operations[left.dtype] += 2 * left.numel() * right.shape[-1]
        return function(*arguments, **(options or {}))


def float32_limit() -> dict[str, float]:
    """The best rate of a large product, by torch's library or by NumPy's."""
    size = 2048
    square = np.random.default_rng(0).random((size, size), np.float32)
    best = min(seconds_of(each.__matmul__, each) for each in (torch.from_numpy(square), square) for _ in range(5))
    return {"gflops": 2 * size**3 / best / 1e9}
