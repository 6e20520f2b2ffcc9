"""`attention` and `gru4rec` as ONNX graphs that score one session.

The networks themselves work on ragged batches with Numba's help, which no exporter can trace. So their formulas stand
here a second time, and every export is compared with the network before it is handed over.
"""

from typing import Any

import numpy as np
import onnxruntime
import torch

from nextitem.core.errors import NextItemError
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.sessions import Sessions
from nextitem.core.visits import FEATURES
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.layers.event_types import PACE
from nextitem.neural.models.attention import Attention
from nextitem.neural.onnx_graph import Graph, Value
from nextitem.neural.scorer import NetworkScorer

_LARGEST_BYTES = 2**31 - 2**24  # of one protocol buffer
_CHECKED_LENGTHS, _CHECKED_DEPTH, _TOLERANCE = (1, 2, 3, 5, 8, 13, 80), 20, 2e-3


def to_onnx(ranker: Ranker) -> bytes:
    """`items` [events], and `event_types` where the model has them, give `scores` [items], −∞ for a barred item."""
    scorer = ranker.scorer
    assert isinstance(scorer, NetworkScorer)
    network, table, graph = scorer.network, scorer.table, Graph()
    if 4 * (2 * table.vectors.numel() + 10 * len(table.vectors)) > _LARGEST_BYTES:
        raise NextItemError("The model is over 2 GB, which ONNX cannot hold. Train it with a smaller dim.")
    every, vectors = graph.input("items"), graph.value(table.vectors)
    with torch.no_grad():  # a large table's vectors are rounded, and the session's own are not
        inputs = vectors if table.codes is None else graph.value(network.item_vectors(torch.arange(len(table.vectors))))
    latest = slice(-network.config.max_length, None)
    known = graph.GreaterOrEqual(every[latest], 0)
    items, types = graph.Compress(every[latest], known, axis=0), None
    if isinstance(network, Attention) and network.readout.types is not None:
        types = graph.Compress(graph.input("event_types")[latest], known, axis=0)

    def logits(session: Value) -> Value:
        return graph.Reshape(vectors @ session.T, [-1]) + table.bias

    if isinstance(network, Attention):
        session, visited, their_logits = _attention(graph, network, inputs, items, types)
        scores = graph.ScatterElements(logits(session), visited, their_logits)
    else:
        scores = logits(_gru(graph, network, graph.Gather(inputs, items)))
    if ranker.offered is not None:
        scores = graph.Where(ranker.offered, scores, -np.inf)
    if ranker.only_new or not ranker.keep_reloads:
        barred = every if ranker.only_new else every[-1:]
        barred = graph.Compress(barred, graph.GreaterOrEqual(barred, 0), axis=0)
        scores = graph.ScatterElements(scores, barred, graph.Expand(-np.inf, graph.Shape(barred)))
    serialised = graph.model("scores", scores, len(table.vectors)).SerializeToString()
    _check(serialised, ranker, network.sizes.event_types if types is not None else 0)
    return serialised


def _gru(graph: Graph, network: Any, inputs: Value) -> Value:
    def reordered(weights: torch.Tensor) -> torch.Tensor:
        reset, update, new = weights.chunk(3)
        return torch.cat([update, reset, new])[None]

    layers = network.gru.from_input, network.gru.from_state
    weights, biases = ([reordered(getattr(layer, name)) for layer in layers] for name in ("weight", "bias"))
    size = layers[1].in_features
    states = graph.GRU(
        graph.Unsqueeze(inputs, [1]), *weights, torch.cat(biases, 1), hidden_size=size, linear_before_reset=1
    )
    session, scale = graph.through(network.output, graph.Reshape(states[-1:], [1, size])), network.config.scale
    return graph.LpNormalization(session) * float(scale) if scale else session


def _attention(
    graph: Graph, network: Attention, vectors: Value, items: Value, types: Value | None
) -> tuple[Value, Value, Value]:
    """The session vector, and the session's distinct items with their logits. The latest item is the last of those."""
    visited, events_of, features = _visits(graph, items)
    readout, corrections, scale = network.readout, network.corrections, float(network.config.scale)
    seen = graph.Gather(vectors, visited)  # [visits, d]
    last = seen[-1:]
    if readout.types is not None and types is not None:
        kinds = graph.Equal(types.column(), np.arange(len(readout.types.of_item))).float()  # [events, types]
        of_row, scales, shifts = readout.types.of_latest.split([FEATURES, *[network.config.dim] * 2], 1)
        features = features + (graph.Sign(events_of @ kinds) @ readout.types.of_item + kinds[-1:] @ of_row) * PACE
        last = last * (kinds[-1:] @ scales * PACE + 1.0) + kinds[-1:] @ shifts
    affinity = seen @ graph.through(readout.query, last).T
    weights = graph.Softmax(graph.through(readout.prior, features) + affinity * 3.0 - features.T[:1].T * 2.0, axis=0)
    pooled = weights.T @ seen
    session = graph.LpNormalization(pooled + graph.through(readout.shift, graph.beside(pooled, last) * 3.0) / 3.0)

    cosines, trends = seen @ session.T, graph.Gather(network.trends, visited)
    evidence = graph.beside(features, cosines * 2.0 - 1.0, weights)
    again = cosines * scale + graph.through(network.returning, evidence) * 3.0
    again = again + graph.through(corrections["returning"], graph.beside(evidence, trends))
    factor = graph.Exp(graph.through(corrections["scale"], graph.beside(features, trends)[-1:]) * 0.3)
    return session * factor * scale, visited, graph.Reshape(again * factor, [-1])


def _visits(graph: Graph, items: Value) -> tuple[Value, Value, Value]:
    """The distinct items, which events each has [visits, events], and the features of `core.visits`."""

    def log1p(values: Value) -> Value:
        return graph.Log(values + 1.0)

    def ages_of(ones: Value) -> Value:
        return graph.CumSum(ones, 0, exclusive=1, reverse=1)

    same = graph.Equal(items.column(), items).float()  # [events, events]
    ages = ages_of(graph.Sign(same.sum(1)))  # [events, 1]
    earlier, just_before = graph.Greater(ages.T, ages).float(), graph.Equal(ages.T, ages + 1.0).float()
    is_last = graph.Reshape(graph.Equal((same * earlier.T).sum(1), 0.0), [-1])
    events_of, age = graph.Compress(same, is_last, axis=0), graph.Compress(ages, is_last, axis=0)
    counts, length, is_latest = events_of.sum(1), ages[:1] + 1.0, same[-1:].T
    ones = graph.Sign(counts)
    columns = [
        log1p(age) / 2.0,
        graph.Equal(age, 0.0).float(),
        graph.Reciprocal(age + 1.0),
        log1p(ages_of(ones)) / 2.0,
        graph.Log(counts),
        log1p(events_of @ graph.Pow(0.8, ages)),
        log1p(graph.ReduceMax(events_of * ages.T, [1])) / 2.0,
        events_of.T[:1].T,
        graph.Sign(events_of @ (just_before @ is_latest)),
        graph.Sign(events_of @ (just_before.T @ is_latest)),
        counts / length,
        ones * graph.Log(length) / 2.0,
        (ones - ones.sum(0) / length) * 2.0,
        ones * (same * just_before).sum(0, 1) * 2.0 / length,
        ones * graph.Log(counts[-1:]),
        ones * (graph.Sign((same * earlier).sum(1)) * graph.Pow(0.7, ages)).sum(0) / 2.0,
    ]
    return graph.Compress(items, is_last, axis=0), events_of, graph.beside(*columns)


def _check(serialised: bytes, ranker: Ranker, event_types: int) -> None:
    runtime, random = onnxruntime.InferenceSession(serialised), np.random.default_rng(0)
    for length in _CHECKED_LENGTHS:
        inputs = {"items": random.choice(random.integers(len(ranker.item_counts), size=1 + length // 2), length)}
        if event_types:
            inputs["event_types"] = random.integers(UNKNOWN, event_types, length)
        columns = {name: values.astype(np.int32) for name, values in inputs.items()}
        session = Sessions(np.array([0, length]), users=np.array([UNKNOWN], np.int32), **columns)
        items, expected, _ = (part[0] for part in ranker.rank(session.whole(), _CHECKED_DEPTH, Rules()))
        [scores] = runtime.run(None, inputs)
        listed, best = items != UNKNOWN, -np.sort(-scores)[: len(items)]
        if not np.allclose([scores[items][listed], best[listed]], expected[listed], atol=_TOLERANCE):
            raise NextItemError("The ONNX graph does not score as the model does, so none was written. Report this.")
