import numpy as np
import pytest
import torch
from torch.testing import assert_close

from nextitem.core.scorer import Run, Sizes, TrainingData
from nextitem.neural.batch import Batch
from nextitem.neural.layers.propagation import _Rows
from nextitem.neural.models import gcegnn
from nextitem.neural.table import ItemTable
from nextitem.neural.trainer import Trainer
from nextitem.registry import model_class, scorer_class
from tests.core.builders import random_sessions, rows_of, sessions_of
from tests.neural import graph_oracles as oracles

CPU = torch.device("cpu")
ITEMS = 20
# Item 16 only ends a session, 17 only starts one, 18 stands alone and 19 never occurs.
ROWS = [*rows_of(random_sessions(0, count=25, items=16)), [0, 16], [17, 1], [18]]
DATA = TrainingData(sessions_of(ROWS), Sizes(ITEMS), keep_reloads=True)
ASKED = [[19, 2], [18, 19, 18], [16, 17, 3], [1, 1, 1], [0, 1, 0, 2, 2, 1, 5], [4, 5, 6, 4, 2], [7, 0, 16], [3, 19]]
CASES = TrainingData(sessions_of(ASKED), Sizes(ITEMS), keep_reloads=True).cases
NO_DROPOUT = {"global_dropout": 0, "output_dropout": 0}
VARIANTS = [
    ("gcegnn", NO_DROPOUT),
    ("gcegnn", NO_DROPOUT | {"rounds": 2, "neighbours": 3, "window": 2, "unit_items": True, "l2": 0.01}),
    ("gcegnn", NO_DROPOUT | {"unit_inputs": True, "l2": 0}),
    ("dhcn", {"contrastive": 0.02, "readout": "positions"}),
    ("dhcn", {"contrastive": 0, "readout": "tanh", "unit_items": False, "min_weight": 0.05}),
    ("dhcn", {"contrastive": 0.01, "unit_inputs": False, "layers": 1, "max_length": 3}),
    ("cotrec", {"cotraining": 0.01, "divergence": 0.005, "readout": "positions"}),
    ("cotrec", {"cotraining": 0, "divergence": 0.1, "epsilon": 0.5, "readout": "plain", "unit_inputs": False}),
    ("cotrec", {"cotraining": 0.1, "divergence": 0, "unit_items": False, "layers": 3}),
    ("cotrec", {"cotraining": 0, "divergence": 0, "layers": 0}),
]
WITH_EVERYTHING = [("gcegnn", {"rounds": 2}), ("dhcn", {"contrastive": 0.02}), ("cotrec", {"cotraining": 0.01})]


def network_of(name, settings, data=DATA):
    torch.manual_seed(0)
    model = model_class(name)
    network = model(model.Config.parse({"dim": 6, "scl.weight": 0}, settings), data.sizes)
    network.prepare(data)
    return network


def trainer_of(network, data=DATA):
    return Trainer(network, data, np.random.default_rng(0), network.config.scl.weight)


@torch.no_grad()
def logits_of(network, queries):
    network.eval().propagate()
    return network.logits(Batch.of(queries, CPU), ItemTable(network.item_vectors(torch.arange(ITEMS)), None))


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_logits_loss_and_gradients_are_those_of_the_dense_form(name, settings):
    network = network_of(name, settings)
    for weight in network.parameters():
        weight.data.mul_(2)  # so that attention is far from uniform
    config, queries = network.config, CASES.prefixes.queries(network.config.max_length)
    weights = {key: weight.detach().double().requires_grad_() for key, weight in network.named_parameters()}
    prefixes = [row[:end][-config.max_length :] for row in ROWS for end in range(1, len(row))]
    targets = torch.tensor(CASES.targets).long()
    torch.manual_seed(1)
    logits, expected = getattr(oracles, name)(weights, config, ROWS, prefixes, rows_of(queries), targets)
    expected.backward()

    torch.manual_seed(1)
    loss = trainer_of(network).loss(Batch.of(queries, CPU), CASES)
    loss.backward()
    rows, gradient = network.embedding.take_gradient()
    network.embedding.weight.grad = gradient if rows is None else torch.zeros(ITEMS, 6).index_add(0, rows, gradient)

    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert_close(logits_of(network, queries), logits.float(), atol=1e-4, rtol=1e-4)
    for key, weight in network.named_parameters():
        found, wanted = (torch.zeros_like(each) if each.grad is None else each.grad for each in (weight, weights[key]))
        assert_close(found, wanted.float(), atol=2e-5, rtol=1e-3, msg=lambda text, key=key: f"{key}: {text}")


@pytest.mark.parametrize(("name", "settings"), WITH_EVERYTHING)
def test_a_session_scores_the_same_alone(name, settings):
    network, queries = network_of(name, settings), CASES.prefixes.queries(50)
    alone = [logits_of(network, queries.take(np.array([row]))) for row in range(len(queries))]
    assert_close(torch.cat(alone), logits_of(network, queries))


@pytest.mark.parametrize("cells", [1, 10_000])
def test_gcegnn_scores_the_same_in_blocks(monkeypatch, cells):
    network, queries = network_of("gcegnn", {"rounds": 2}), CASES.prefixes.queries(50)
    whole = logits_of(network, queries)
    monkeypatch.setattr(gcegnn, "_BLOCK_CELLS", cells)
    assert_close(logits_of(network, queries), whole)


@pytest.mark.parametrize(("name", "settings"), WITH_EVERYTHING)
def test_a_step_stays_on_its_device_and_reads_nothing_back(monkeypatch, name, settings):
    """The meta device holds no values, so anything that would make a GPU wait fails on it."""
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(_Rows, "as_sparse", _Rows.as_bags)  # meta has no sparse product
    network = network_of(name, settings | {"negatives": 8, "scl.weight": 1}).to("meta")
    loss = trainer_of(network).loss(*next(network.batches(CASES, 16, np.random.default_rng(0))))
    loss.backward()
    assert network.readout.query.grad.is_meta
    assert network.embedding.take_gradient()[1].is_meta


@pytest.mark.parametrize(("name", "settings"), WITH_EVERYTHING)
@pytest.mark.parametrize("rows", [[[0, 0]], [[0, 1]], [[0, 1, 2], [2]]])
def test_the_smallest_logs_train(name, settings, rows):
    data = TrainingData(sessions_of(rows), Sizes(max(map(max, rows)) + 1), keep_reloads=True)
    network = network_of(name, settings | {"scl.weight": 1}, data)
    trainer_of(network, data).train(data.cases)
    assert all(weight.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize(("name", "settings"), WITH_EVERYTHING)
def test_a_restored_model_scores_the_same_and_can_grow(name, settings):
    model, queries = scorer_class(name), CASES.prefixes.queries(50)
    config, candidates = model.Config.parse(settings, {"dim": 6, "epochs": 1}), np.tile(range(ITEMS), (len(CASES), 1))
    fitted = model.fit(DATA, config, Run(device="cpu"))
    restored = model.restore(fitted.state(), config)
    np.testing.assert_array_equal(restored.score(queries, candidates), fitted.score(queries, candidates))

    grown = TrainingData(sessions_of([*ROWS, [20, 21, 0]]), Sizes(22), keep_reloads=True)
    scores = restored.update(grown, len(ROWS), Run(device="cpu")).score(queries, candidates + 2)
    assert np.isfinite(scores).all()
