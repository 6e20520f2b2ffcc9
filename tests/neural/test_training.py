import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

import nextitem
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.neural import schedule
from nextitem.neural.batch import one_pass_batches
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.layers.fast import dropout
from nextitem.neural.losses.geometry import uniformity
from nextitem.neural.network import Network
from nextitem.neural.table import ItemTable
from nextitem.neural.trainer import Trainer
from nextitem.registry import model_class, model_names
from tests.core.builders import random_sessions, rows_of

NETWORKS = [name for name in model_names() if issubclass(model_class(name), Network)]
DATA = TrainingData(random_sessions(0), Sizes(25, 6), keep_reloads=True)


def trainer_of(name, data=DATA, scl_weight=0.0, **settings):
    torch.manual_seed(0)
    network = model_class(name)(model_class(name).Config.parse(settings), data.sizes)
    network.prepare(data)
    return Trainer(network, data, np.random.default_rng(0), scl_weight)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_learns(name):
    trainer = trainer_of(name, weight_decay=0, batch_size=128)
    network = trainer.network
    apart = set(part.parameters()) if (part := network.calibration()) else set()
    before = {key: weight.detach().clone() for key, weight in network.named_parameters() if weight not in apart}
    trainer.train(DATA.cases)
    assert [key for key, weight in before.items() if torch.equal(weight, network.get_parameter(key))] == []


@pytest.mark.parametrize("name", NETWORKS)
def test_scl_spreads_the_item_vectors_of_any_network(name):
    spread = []
    for weight in (0, 1000):
        trainer = trainer_of(name, scl_weight=weight, batch_size=64, dim=8, scl={"temperature": 0.5})
        trainer.train(DATA.cases)
        with torch.no_grad():
            trainer.network.eval().propagate()
            spread.append(uniformity(trainer.network.item_vectors(torch.arange(25))))
    assert spread[1] < spread[0]


def test_a_form_of_scl_that_would_not_fit_in_memory_is_refused_at_once():
    data = TrainingData(DATA.sessions, Sizes(3_000_000))
    with pytest.raises(nextitem.NextItemError, match=r"GB for 3,000,000 items.*scl\.neighbours"):
        trainer_of("gru4rec", data, 1, dim=1, scl={"form": "knn", "neighbours": 20_000, "sample": 1000})


def test_a_step_moves_only_the_rows_that_it_touches():
    data = TrainingData(DATA.sessions, Sizes(5000), keep_reloads=True)
    trainer = trainer_of("gru4rec", data, negatives=10)
    before = trainer.network.embedding.weight.detach().clone()
    trainer.step(*next(trainer.network.batches(data.cases, 32, np.random.default_rng(0))))
    assert 10 < (trainer.network.embedding.weight != before).any(1).sum() <= 25 + 10


def test_touched_rows_get_the_gradient_of_a_dense_table():
    table, rows = Embedding(9, 3), torch.tensor([4, 1, 4, 8])
    table(rows).square().sum().backward()
    touched, gradient = table.take_gradient()
    table.weight[rows].square().sum().backward()
    assert touched.tolist() == [1, 4, 8]
    assert_close(gradient, table.weight.grad[touched])


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_a_rounded_table_gives_the_same_logits_to_any_batch(rows):
    torch.manual_seed(0)
    vectors, sessions = (torch.nn.functional.normalize(torch.randn(count, 101)) for count in (5000, rows))
    table = ItemTable.of(vectors, torch.randn(5000))
    assert table.codes is not None
    assert_close(table.logits(sessions), sessions @ table.vectors.T + table.bias)
    assert (table.logits(sessions) - table.bias - sessions @ vectors.T).std() < 0.001


def test_dropout_passes_gradients_to_what_it_kept():
    values = torch.rand(30, 7).add_(1).T.requires_grad_()
    dropped = dropout(values, 0.5, training=True)
    assert torch.equal(torch.autograd.grad(dropped.sum(), values)[0], dropped / values)


def test_dropout_keeps_the_mean_and_drops_its_share():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(200_001), 0.3, training=True)
    assert (float(dropped.mean()), float((dropped == 0).float().mean())) == pytest.approx((1, 0.3), abs=0.01)


@pytest.mark.parametrize("max_length", [3, 50])
def test_one_pass_batches_hold_each_case_once_after_its_own_events(max_length):
    cases = TrainingData(DATA.sessions, DATA.sizes).cases
    ends = []
    for batch, chosen in one_pass_batches(cases, 20, max_length, torch.device("cpu"), np.random.default_rng(0)):
        for read, prefix in zip(batch.read_positions, rows_of(chosen.prefixes.queries(50)), strict=True):
            shown = batch.queries.items[batch.queries.offsets[batch.rows[read]] : read + 1].tolist()
            assert 0 < len(shown) <= max_length
            assert shown == prefix[-len(shown) :]
        ends += chosen.prefixes.ends.tolist()
    assert sorted(ends) == cases.prefixes.ends.tolist()


@pytest.mark.parametrize(
    ("qualities", "weight", "epochs"),
    [
        ([1, 2, 1.5, 3, 4, 5, 4], 16, 3),  # three epochs, and then closing ones with 1, 4, 16 and 64
        ([1, 0.5, 3, 2, 4], 0.25, 2),
        ([1, 0.5, 3, 2, 2], 1, 2),
    ],
)
def test_the_schedule_keeps_what_validation_liked_best(qualities, weight, epochs, monkeypatch):
    monkeypatch.setattr(schedule, "_PATIENCE_STEPS", 1)
    network, tables = trainer_of("attention", batch_size=256).network, []

    def quality():
        tables.append(network.embedding.weight.detach().clone())
        return qualities[len(tables) - 1]

    notes = schedule.fit(network, DATA, schedule.Run(), quality)
    assert (notes["scl.weight"], notes["epochs"], len(tables)) == (weight, epochs, len(qualities))
    assert torch.equal(network.embedding.weight, tables[np.argmax(qualities)])


def test_the_saved_network_has_learned_the_newest_sessions():
    pairs = [(f"old {number % 10}", f"old {(number + 1) % 10}") for number in range(900)] + [("new a", "new b")] * 80
    events = {"session": np.arange(2 * len(pairs)) // 2, "item": np.ravel(pairs)}
    model = nextitem.train(pa.table(events), "attention", epochs=3, progress=False)
    assert model.training.validation["unknown_targets"] > 0.5
    assert model.recommend(["new a"], k=1).items[0].item_id == "new b"
