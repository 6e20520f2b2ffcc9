"""Attention over a fixed number of neighbours. It has 12 edges for each node, and so is most of GCE-GNN's cost."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, leaky_relu_

from nextitem.core.compiled import loose_kernel
from nextitem.neural.layers.pairs import run_kernel
from nextitem.neural.losses.softmax import ABSENT

SLOPE = 0.2


def attend(keys: Tensor, states: Tensor, count_key: Tensor, query: Tensor, nodes: Tensor, counts: Tensor) -> Tensor:
    """[n, d] Σ_j softmax_j(query·LeakyReLU(keys_j + count_j · count_key)) states_j, over each row of `nodes` [n, k].

    A node is absent where `counts` [n, k] is 0, and a row with no nodes gives zeros.
    """
    return (_Fused.apply if keys.is_cpu else _by_tensors)(keys, states, count_key, query, nodes, counts)


def _by_tensors(
    keys: Tensor, states: Tensor, count_key: Tensor, query: Tensor, nodes: Tensor, counts: Tensor
) -> Tensor:
    edges = keys.index_select(0, nodes.view(-1)).addmm_(counts.view(-1, 1), count_key[None])  # [n · k, d]
    logits = (leaky_relu_(edges, SLOPE) @ query).view_as(counts)
    weights = logits.masked_fill(counts == 0, ABSENT).softmax(1) * counts.sign()
    return embedding_bag(nodes, states, mode="sum", per_sample_weights=weights)


class _Fused(torch.autograd.Function):
    """The same without a vector for each edge, which a CPU would spend its time writing and reading."""

    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        sums, weights = map(torch.from_numpy, run_kernel(_forward, *inputs))
        context.save_for_backward(*inputs, weights)
        return sums

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *map(torch.from_numpy, run_kernel(_backward, *context.saved_tensors, gradient)), None, None


@loose_kernel
def _forward(
    keys: np.ndarray,
    states: np.ndarray,
    count_key: np.ndarray,
    query: np.ndarray,
    nodes: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    sums, weights = np.zeros((len(nodes), len(query)), np.float32), np.zeros_like(counts)
    for row in range(len(nodes)):
        peak, total = np.float32(ABSENT), np.float32(0)
        for place in range(nodes.shape[1]):
            key, count, logit = keys[nodes[row, place]], counts[row, place], np.float32(0)
            for axis in range(len(query)):
                value = key[axis] + count * count_key[axis]
                logit += query[axis] * value * (np.float32(1) if value > 0 else np.float32(SLOPE))
            weights[row, place] = logit
            if count:
                peak = max(peak, logit)
        for place in range(nodes.shape[1]):
            weights[row, place] = np.exp(weights[row, place] - peak) if counts[row, place] else 0
            total += weights[row, place]
        for place in range(nodes.shape[1]):
            if counts[row, place]:
                weights[row, place] /= total
                state, weight, result = states[nodes[row, place]], weights[row, place], sums[row]
                for axis in range(len(query)):
                    result[axis] += weight * state[axis]
    return sums, weights


@loose_kernel
def _backward(
    keys: np.ndarray,
    states: np.ndarray,
    count_key: np.ndarray,
    query: np.ndarray,
    nodes: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    gradient: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    d_keys, d_states = np.zeros_like(keys), np.zeros_like(states)
    d_count_key, d_query = np.zeros_like(count_key), np.zeros_like(query)
    d_weights = np.empty(nodes.shape[1], np.float32)
    for row in range(len(nodes)):
        outer, mean = gradient[row], np.float32(0)
        for place in range(nodes.shape[1]):
            node, weight, d_weight = nodes[row, place], weights[row, place], np.float32(0)
            state, d_state = states[node], d_states[node]
            for axis in range(len(query)):
                d_weight += outer[axis] * state[axis]
                d_state[axis] += weight * outer[axis]
            d_weights[place] = d_weight
            mean += weight * d_weight
        for place in range(nodes.shape[1]):
            node, count, d_logit = (
                nodes[row, place],
                counts[row, place],
                weights[row, place] * (d_weights[place] - mean),
            )
            key, d_key = keys[node], d_keys[node]
            for axis in range(len(query)):
                value = key[axis] + count * count_key[axis]
                slope = d_logit * (np.float32(1) if value > 0 else np.float32(SLOPE))
                d_query[axis] += slope * value
                d_key[axis] += slope * query[axis]
                d_count_key[axis] += slope * query[axis] * count
    return d_keys, d_states, d_count_key, d_query
