"""NumPy arrays that are saved with a network."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import nn


class HostArrays(nn.Module):
    """Buffers of any shape and type that stay in main memory when the network moves to another device."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.empty(0))

    def store(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Keeps those of `arrays` that were named, and leaves the other buffers empty."""
        for name in self._buffers:
            self._buffers[name] = torch.from_numpy(np.array(arrays.get(name, ())))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: buffer.numpy() for name, buffer in self.named_buffers(recurse=False, remove_duplicate=False)}

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        return self
