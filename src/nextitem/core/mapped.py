"""Arrays as long as a log. They are made a block at a time, and lie in temporary files when memory is short.

The system then keeps in memory only what there is room for. The files have no names, so they go with the process.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from nextitem.core.capacity import disk_left, memory_left, spelled
from nextitem.core.errors import NextItemError

BLOCK = 1 << 21  # elements
_ARRAYS_AT_ONCE = 16  # an array stays in memory while there is room for this many like it
_REMEDY = "Set TMPDIR to a folder on a larger disk, or read fewer events with --filter."


def blocks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK, count)) for start in range(0, count, BLOCK))


def empty(count: int, dtype: DTypeLike) -> np.ndarray:
    size = count * np.dtype(dtype).itemsize
    if count <= BLOCK or _fits(size):
        return np.empty(count, dtype)
    if size > disk_left(folder := tempfile.gettempdir()):  # Running out later would kill the process.
        raise NextItemError(f"This log needs another {spelled(size)} in {folder}, which is too full. {_REMEDY}")
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=count).view(np.ndarray)


def computed(count: int, work: Callable[[slice], np.ndarray]) -> np.ndarray:
    """The array of which `work` gives each block."""
    first = work(slice(0, min(count, BLOCK)))
    if count <= BLOCK:
        return first
    whole = empty(count, first.dtype)
    for block in blocks(count):
        whole[block] = work(block) if block.start else first
    return whole


def take(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """`values[chosen]`, for positions or for a mask."""
    if len(chosen) <= BLOCK:
        return values[chosen]
    if chosen.dtype == bool:
        return joined(values[block][chosen[block]] for block in blocks(len(values)))
    return computed(len(chosen), lambda block: values[chosen[block]])


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    spool = Spool()
    for part in parts:
        spool.add(part)
    return spool.whole()


class Spool:
    """An array whose length is not known in advance. Its parts have one type."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self._count = 0

    def add(self, part: np.ndarray) -> None:
        self._parts.append(part)
        self._count += len(part)
        if self._file is None and (self._count <= BLOCK or _fits(self._count * part.itemsize)):
            return
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.writelines(np.ascontiguousarray(each).data for each in self._parts)
            self._file.flush()
        except OSError as error:
            raise NextItemError(f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. {_REMEDY}") from error
        self._parts = [part[:0].copy()]

    def whole(self) -> np.ndarray:
        """Empties the spool."""
        parts, self._parts = self._parts, []
        if self._file is None:
            return np.concatenate(parts) if parts else np.empty(0, np.int8)
        with self._file as file:
            return np.memmap(file, parts[0].dtype, "r+").view(np.ndarray)


def _fits(size: int) -> bool:
    return size * _ARRAYS_AT_ONCE < memory_left()
