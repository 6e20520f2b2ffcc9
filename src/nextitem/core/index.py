"""The index from items to sessions, and the search for sessions that resemble a query."""

import numpy as np
from numba import njit


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that Numba types like a map of a model file, so that fitted and loaded models share compiled code."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@njit(cache=True, nogil=True)
def distinct(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct items in order of first appearance, and each element's place among them.

    The hash table is sized by the input, so there is no catalogue-wide scratch space to clear or to share.
    """
    bits = 2
    while 1 << bits < 3 * len(items):
        bits += 1
    table = np.empty(1 << bits, np.int32)
    for slot in range(len(table)):
        table[slot] = -1
    found, places = np.empty(len(items), np.int32), np.empty(len(items), np.int32)
    count = 0
    for position in range(len(items)):
        item = items[position]
        slot = ((item * 2654435761) & 0xFFFFFFFF) >> (32 - bits)
        while table[slot] >= 0 and found[table[slot]] != item:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], found[count] = count, item
            count += 1
        places[position] = table[slot]
    return found[:count], places
