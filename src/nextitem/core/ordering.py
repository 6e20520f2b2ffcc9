"""Sorting and renumbering of long integer arrays."""

import numpy as np

from nextitem.core import mapped
from nextitem.core.vocabulary import UNKNOWN


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable `np.argsort`, several times faster: NumPy sorts values with SIMD, so rows ride in the low bits.

    That sort is in place and reads long runs, so it also suits an array that lies on disk.
    """
    count = len(keys)
    if not (keys[1:] < keys[:-1]).any():
        return mapped.computed(count, lambda block: np.arange(block.start, block.stop))
    row_bits, least = count.bit_length(), int(keys.min())

    def by_digit(keys: np.ndarray, shift: int) -> np.ndarray:
        def packed(block: slice) -> np.ndarray:
            values = np.subtract(keys[block], least, dtype=np.int64).view(np.uint64)
            values >>= shift
            values <<= row_bits
            values |= np.arange(block.start, block.stop, dtype=np.uint64)
            return values

        order = mapped.computed(count, packed)
        order.sort()
        order &= (1 << row_bits) - 1
        return order.view(np.int64)

    order = by_digit(keys, 0)
    for shift in range(64 - row_bits, (int(keys.max()) - least).bit_length(), 64 - row_bits):
        order = mapped.take(order, by_digit(mapped.take(keys, order), shift))
    return order


def changes(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before it. The first one does."""
    changed = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed


def in_order_of_appearance(codes: np.ndarray) -> np.ndarray:
    """The distinct codes but UNKNOWN."""
    first = np.full(int(codes.max(initial=0)) + 2, len(codes))  # the extra entry takes UNKNOWN
    for block in mapped.blocks(len(codes)):
        np.minimum.at(first, codes[block], np.arange(block.start, block.stop))
    return stable_order(first[:-1])[: (first[:-1] < len(codes)).sum()]


def by_first_appearance(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes renumbered in the order in which they first appear, and the old code of each new one."""
    old = in_order_of_appearance(codes)
    new = np.full(int(old.max(initial=0)) + 2, UNKNOWN, np.int32)
    new[old] = np.arange(len(old))
    return mapped.take(new, codes), old


def among(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`np.isin` for hashes, where it takes ten times as long."""
    known = np.sort(known)
    return known.searchsorted(values, "left") < known.searchsorted(values, "right")


def counts_of(codes: np.ndarray, size: int) -> np.ndarray:
    """[size] `np.bincount` without its 64-bit copy of `codes`, and without UNKNOWN."""
    counts = np.zeros(size + 1, np.int64)
    for block in mapped.blocks(len(codes)):
        counts += np.bincount(codes[block] + 1, minlength=size + 1)
    return counts[1:]
