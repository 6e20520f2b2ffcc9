"""The session graph of every prefix, at the cost of one pass.

A node is a distinct item of a row, and each consecutive pair of events is a directed edge. A new event changes the
neighbours of only two nodes, its own and the one before it. So the prefixes of a row share their *states* (a node
with its neighbours at some moment), of which there are at most two an event.
"""

from typing import NamedTuple

import numpy as np

from nextitem.core.compiled import kernel

INCOMING, OUTGOING = 0, 1


class GrowingGraph(NamedTuple):
    """A node goes by the flat position of its first event."""

    nodes: np.ndarray  # [states]
    latest: np.ndarray  # [cases] the state of each case's latest item
    pair_cases: np.ndarray  # [pairs] one entry for each case and each event of its prefix
    pair_states: np.ndarray  # [pairs] the state of that event's node in that case's graph
    sources: np.ndarray  # [edges] 2 · neighbour + direction
    slots: np.ndarray  # [edges] 2 · state + direction
    shares: np.ndarray  # [edges] float32: 1 / the number of edges in the slot


@kernel
def growing_graph(items: np.ndarray, starts: np.ndarray, reads: np.ndarray) -> GrowingGraph:
    """Case c's prefix is `items[starts[c] : reads[c] + 1]`."""
    pairs = (reads + 1 - starts).sum()
    pair_cases, pair_states = np.empty(pairs, np.int64), np.empty(pairs, np.int64)
    sources, slots = np.empty(2 * pairs, np.int64), np.empty(2 * pairs, np.int64)
    nodes, latest = np.empty(2 * len(items), np.int64), np.empty(len(reads), np.int64)
    node_at, last_visit = np.full(len(items), -1), np.empty(len(items), np.int64)
    state_at, linked_to = np.full((len(items), 2), -1), np.full((len(items), 2), -1)
    pair = states = edges = 0
    for case in range(len(reads)):
        start, read = starts[case], reads[case]
        for event in range(start, read + 1):
            if node_at[event] < 0:
                first = start
                while items[first] != items[event]:
                    first += 1
                node_at[event] = first
            last_visit[node_at[event]] = event
        for event in range(start, read + 1):
            node = node_at[event]
            visit = last_visit[node]
            left = int(visit < read)  # whether the edge that leaves this visit exists yet
            if state_at[visit, left] < 0:
                state_at[visit, left], nodes[states] = states, node
                for step in range(start, visit + left):
                    tail, head = node_at[step], node_at[step + 1]
                    for direction, own, other in ((INCOMING, head, tail), (OUTGOING, tail, head)):
                        if own == node and linked_to[other, direction] != states:
                            linked_to[other, direction] = states
                            sources[edges], slots[edges] = 2 * other + direction, 2 * states + direction
                            edges += 1
                states += 1
            pair_cases[pair], pair_states[pair] = case, state_at[visit, left]
            pair += 1
        latest[case] = state_at[read, 0]
    degrees = np.zeros(2 * states, np.float32)
    for slot in slots[:edges]:
        degrees[slot] += 1
    shares = np.float32(1) / degrees[slots[:edges]]
    return GrowingGraph(nodes[:states], latest, pair_cases, pair_states, sources[:edges], slots[:edges], shares)
