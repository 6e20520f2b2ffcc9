"""Rows of different lengths, stored as one flat array and the offsets at which rows start."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from nextitem.core import mapped


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """[rows] lengths → [rows + 1] offsets."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def lengths_of(offsets: np.ndarray) -> np.ndarray:
    return offsets[1:] - offsets[:-1]


def row_of(offsets: np.ndarray) -> np.ndarray:
    """The row of each flat element."""
    return np.arange(len(offsets) - 1).repeat(lengths_of(offsets))


def spans(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ranges [start, end) laid end to end: their offsets, and the positions that they cover."""
    lengths = ends - starts
    offsets = offsets_of(lengths)
    shifts = starts - offsets[:-1]
    if offsets[-1] <= mapped.BLOCK:
        return offsets, np.arange(offsets[-1]) + shifts.repeat(lengths)
    positions = mapped.empty(int(offsets[-1]), np.int64)
    for rows in row_blocks(offsets):
        first, end = offsets[rows.start], offsets[rows.stop]
        positions[first:end] = np.arange(first, end) + shifts[rows].repeat(lengths[rows])
    return offsets, positions


def row_blocks(offsets: np.ndarray) -> Iterator[slice]:
    """Runs of whole rows, each of about a block of elements. There is always one."""
    cuts = np.unique(offsets.searchsorted(np.arange(mapped.BLOCK, offsets[-1], mapped.BLOCK))).tolist()
    return (slice(*ends) for ends in pairwise([0, *(cut for cut in cuts if cut < len(offsets) - 1), len(offsets) - 1]))
