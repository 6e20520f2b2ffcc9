"""The distinct items of a short list, for use inside kernels."""

import numpy as np

from nextitem.core.compiled import kernel


@kernel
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


@kernel
def latest_distinct(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A query's distinct items, latest first, and how many events follow the last occurrence of each."""
    backwards = np.empty(len(items), np.int32)
    for back in range(len(items)):
        backwards[back] = items[len(items) - 1 - back]
    found, places = distinct(backwards)
    steps = np.empty(len(found), np.int32)
    for back in range(len(items) - 1, -1, -1):
        steps[places[back]] = back
    return found, steps


@kernel
def places_in(items: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of `wanted` stands among the distinct `items`, or a place past their end if it is not among them."""
    both = np.empty(len(items) + len(wanted), np.int32)
    for place in range(len(both)):
        both[place] = items[place] if place < len(items) else wanted[place - len(items)]
    return distinct(both)[1][len(items) :]
