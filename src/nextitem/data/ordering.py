"""Sorting and renumbering of long integer arrays."""

import numpy as np

from nextitem.core.vocabulary import UNKNOWN


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable `np.argsort`, several times faster: NumPy sorts values with SIMD, so rows ride in the low bits."""
    count = len(keys)
    if not (keys[1:] < keys[:-1]).any():
        return np.arange(count)
    row_bits, least = count.bit_length(), int(keys.min())
    order = None
    for shift in range(0, (int(keys.max()) - least).bit_length(), 64 - row_bits):
        packed = np.subtract(keys if order is None else keys[order], least, dtype=np.int64).view(np.uint64)
        packed >>= shift
        packed <<= row_bits
        packed |= np.arange(count, dtype=np.uint32)
        packed.sort()
        packed &= (1 << row_bits) - 1
        order = packed.view(np.int64) if order is None else order[packed.view(np.int64)]
    assert order is not None
    return order


def changes(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before it. The first one does."""
    changed = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed


def by_first_appearance(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes renumbered in the order in which they first appear, and the old code of each new one."""
    first = np.full(int(codes.max(initial=0)) + 2, len(codes), np.int32)  # the extra entry takes UNKNOWN
    np.minimum.at(first, codes, np.arange(len(codes), dtype=np.int32))
    old = stable_order(first[:-1])[: (first[:-1] < len(codes)).sum()]
    new = np.full(len(first), UNKNOWN, np.int32)
    new[old] = np.arange(len(old))
    return new[codes], old
