"""Rows of different lengths, stored as one flat array and the offsets at which rows start."""

import numpy as np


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
    return offsets, np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
