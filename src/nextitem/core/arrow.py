"""To and from Arrow. Its own conversions import pandas where that is installed, which takes longer than a small job."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from nextitem.core.ragged import offsets_of


def to_numpy(numbers: pa.Array) -> np.ndarray:
    """A view of an array that has no nulls."""
    return np.from_dlpack(numbers)


def from_numpy(numbers: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, buffer])


def from_texts(texts: Iterable[str]) -> pa.Array:
    encoded = list(map(str.encode, texts))
    offsets = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers).cast(pa.string())
