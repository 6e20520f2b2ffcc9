"""Training a small network to pick the target out of a list of candidates."""

import time
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from nextitem.core.ragged import row_of, spans
from nextitem.core.scorer import Run
from nextitem.neural.device import limited_threads, seeded, to_device
from nextitem.neural.layers.ragged import row_softmax

_HIDDEN = (96, 48)
_RATE, _DECAY = 0.004, 0.05
_LEAST_STEPS_AN_EPOCH, _LARGEST_BATCH = 150, 128
_HIDDEN_SHARE = 0.06


class Lists(NamedTuple):
    """Case c has the candidates from `offsets[c]` on, and its target is among them."""

    offsets: np.ndarray  # [cases + 1]
    features: np.ndarray  # [pairs, columns] float16, standardised
    targets: np.ndarray  # [cases] the target's place in its list


def run_layers(layers: list[np.ndarray], features: np.ndarray) -> np.ndarray:
    """[pairs, columns] → [pairs]. It uses torch because NumPy's threads and torch's would fight for the cores."""
    with limited_threads(), torch.inference_mode():
        values, *tensors = map(torch.from_numpy, (features, *layers))
        for weight, bias in zip(tensors[:-2:2], tensors[1:-2:2], strict=True):
            values = torch.addmm(bias, values, weight).relu_()
        return (values @ tensors[-2]).numpy()[:, 0]


def fit_layers(lists: Lists, prior: np.ndarray, optional: np.ndarray, epochs: int, run: Run) -> list[np.ndarray]:
    """The weights [inputs, outputs] and biases of each layer in turn. The score is `features @ prior` plus its output.

    Each row of `optional` [groups, columns] marks columns that are zeroed now and then, so that the network also works
    without them, and what they add can be measured with no further training.
    """
    count, random = len(lists.targets), np.random.default_rng(run.seed)
    size = min(max(count // _LEAST_STEPS_AN_EPOCH, 8), _LARGEST_BATCH)
    with seeded(run) as device, run.progress.task("Training the ranker", epochs * count) as advance:
        first, second = _HIDDEN
        layers = [nn.Linear(len(prior), first), nn.Linear(first, second), nn.Linear(second, 1)]
        layers[-1].weight.data.zero_()
        network = nn.Sequential(layers[0], nn.ReLU(True), layers[1], nn.ReLU(True), layers[2]).to(device)
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=_DECAY, fused=True)
        order, started = np.concatenate([random.permutation(count) for _ in range(epochs)]), time.monotonic()
        for start in range(0, len(order), size):
            if (done := max(start / len(order), run.spent_since(started))) >= 1:
                break
            cases = order[start : start + size]
            offsets, pairs = spans(lists.offsets[cases], lists.offsets[cases + 1])
            rows = to_device(row_of(offsets), device)
            features = to_device(lists.features.take(pairs, 0), device).float()
            shown = (random.random((len(cases), len(optional))) < _HIDDEN_SHARE) @ optional == 0
            features *= to_device(shown.astype(np.float32), device).index_select(0, rows)
            scores = network(features)[:, 0] + features @ to_device(prior, device)
            chances = row_softmax(scores, rows, len(cases))[to_device(offsets[:-1] + lists.targets[cases], device)]
            chances.clamp(min=1e-30).log().mean().neg().backward()
            optimiser.param_groups[0]["lr"] = _RATE * min(20 * done + 0.05, 1 - done)
            optimiser.step()
            optimiser.zero_grad()
            advance(len(cases))
    return [array.numpy(force=True).copy() for layer in layers for array in (layer.weight.T, layer.bias)]
