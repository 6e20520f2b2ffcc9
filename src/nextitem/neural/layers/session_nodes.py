"""Each row's distinct items as the nodes of a graph, and the items around them."""

from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel
from nextitem.core.ragged import row_of

EDGE_KINDS = 4  # to itself, forward, backward, both ways


class Nodes(NamedTuple):
    """One node for each distinct item of each row, grown from entries: events, or the nodes of a smaller set."""

    offsets: np.ndarray  # [rows + 1]
    items: np.ndarray  # [nodes]
    of_entries: np.ndarray  # [entries] each entry's own node
    of_neighbours: np.ndarray  # [entries, k] the nodes of its neighbours


@kernel
def nodes_of(offsets: np.ndarray, items: np.ndarray, neighbours: np.ndarray) -> Nodes:
    """The nodes for the rows' `items` and for their `neighbours` [catalogue, k], where k may be 0."""
    width = neighbours.shape[1]
    node_offsets, node_items = np.zeros(len(offsets), np.int64), np.empty(len(items) * (width + 1), np.int64)
    of_entries, of_neighbours = np.empty(len(items), np.int64), np.empty((len(items), width), np.int64)
    latest_node = np.full(len(neighbours), -1, np.int32)
    filled = 0
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            for place in range(-1, width):
                item = items[entry] if place < 0 else neighbours[items[entry], place]
                if latest_node[item] < node_offsets[row]:
                    latest_node[item], node_items[filled] = filled, item
                    filled += 1
                if place < 0:
                    of_entries[entry] = latest_node[item]
                else:
                    of_neighbours[entry, place] = latest_node[item]
        node_offsets[row + 1] = filled
    return Nodes(node_offsets, node_items[:filled], of_entries, of_neighbours)


def session_edges(offsets: np.ndarray, nodes: Nodes) -> np.ndarray:
    """[3, edges] node, neighbour and kind, for each node with itself and with those next to it among the events."""
    count, rows = len(nodes.items), row_of(offsets)
    before, after = nodes.of_entries[:-1], nodes.of_entries[1:]
    moves = (rows[:-1] == rows[1:]) & (before != after)
    forward = np.unique(before[moves] * count + after[moves])
    backward = forward % count * count + forward // count
    pairs, places = np.unique(np.concatenate([np.arange(count) * (count + 1), forward, backward]), return_inverse=True)
    kinds = np.bincount(places, np.repeat([0, 1, 2], [count, len(forward), len(forward)]))  # both ways is 1 + 2
    return np.stack([pairs // count, pairs % count, kinds.astype(np.int64)])
