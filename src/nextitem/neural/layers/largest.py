"""Each row's largest values, for losses. On a CPU, torch's `topk` is several times slower than these."""

import numpy as np
import torch
from torch import Tensor

from nextitem.core.compiled import kernel

_PACKED_BITS = 12  # of a float32's 23, which leaves more than bfloat16 has


def top_places(values: Tensor, count: int) -> Tensor:
    """[rows, count] the columns of each row's largest values, in any order. NumPy selects with SIMD, and torch not."""
    if not values.is_cpu:
        return values.topk(count, sorted=False).indices
    return torch.from_numpy(np.argpartition(values.detach().numpy(), -count, 1)[:, -count:].copy())


def ranked_places(values: Tensor, count: int) -> Tensor:
    """`top_places`, best first, for float32 `values` of which only three digits matter.

    Each carries its column in its lowest bits, because NumPy orders values faster than their places.
    """
    if not values.is_cpu or values.shape[1] > 2**_PACKED_BITS:
        return values.topk(count).indices
    low = 2**_PACKED_BITS - 1
    packed = (values.view(torch.int32) & ~low).add_(torch.arange(values.shape[1], dtype=torch.int32)).numpy()
    packed.view(np.float32).partition(-count)
    packed.view(np.float32)[:, -count:].sort()
    return torch.from_numpy(packed[:, : -count - 1 : -1] & low).long()


def keep_largest(values: Tensor, count: int) -> Tensor:
    """Zeroes, in place, what is less than each row's `count` largest. The `values` must not be negative."""
    if not values.is_cpu:
        return values.masked_fill_(values < values.topk(count, sorted=False).values.amin(1, keepdim=True), 0)
    # Numba has no bfloat16, but the bits of such numbers are in the same order as integers.
    _zero_below_largest(values.view(getattr(torch, f"int{8 * values.itemsize}")).numpy(), count)
    return values


@kernel
def _zero_below_largest(rows: np.ndarray, count: int) -> None:
    """Finds each row's bar bit by bit, with counts that compile to SIMD."""
    integer = rows.dtype.type
    for number in range(len(rows)):
        row, bar = rows[number], integer(0)
        for bit in range(8 * rows.itemsize - 2, -1, -1):
            higher, reaching = integer(bar | 1 << bit), np.int32(0)
            for column in range(len(row)):
                reaching = np.int32(reaching + (row[column] >= higher))
            if reaching >= count:
                bar = higher
        for column in range(len(row)):
            row[column] = row[column] if row[column] >= bar else integer(0)
