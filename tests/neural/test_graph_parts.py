import numpy as np
import pytest
import torch
from scipy.sparse import random_array
from torch.testing import assert_close

from nextitem.core.sessions import Cases
from nextitem.neural.batch import Negatives, Targets
from nextitem.neural.layers import fast, item_graphs, largest, products
from nextitem.neural.layers.neighbour_attention import _by_tensors, attend
from nextitem.neural.layers.propagation import Graph, _Rows
from nextitem.neural.losses import views
from nextitem.neural.losses.divergence import divergence
from nextitem.neural.negatives import NegativeSampler
from tests.core.builders import random_sessions, rows_of
from tests.neural import graph_oracles as oracles


@pytest.mark.parametrize("density", [0, 0.2])
@pytest.mark.parametrize("product", [_Rows.as_bags, _Rows.as_sparse])
def test_the_products_for_both_devices_match_the_dense_one(monkeypatch, product, density):
    monkeypatch.setattr(_Rows, "times", product)
    matrix = random_array((9, 9), density=density, format="csr", rng=np.random.default_rng(0))
    graph, dense = Graph(matrix), torch.tensor(matrix.toarray()).float()
    torch.manual_seed(0)
    vectors, outer = torch.randn(9, 4, requires_grad=True), torch.randn(9, 4)
    powers = (torch.eye(9) + dense + dense @ dense) / 3
    (first, second), rows = graph.powers(vectors, 2), torch.tensor([3, 3, 0, 8, 1, 1, 1, 5, 2])
    for found, wanted in (
        (first(rows) + second() + second(rows), (dense[rows] + dense @ dense + dense[rows] @ dense) @ vectors),
        (graph.mean_of_powers(vectors, 2)(rows), powers[rows] @ vectors),
    ):
        assert_close(found, wanted)
        assert_close(torch.autograd.grad(found, vectors, outer), torch.autograd.grad(wanted, vectors, outer))


@pytest.mark.parametrize("keep_reloads", [False, True])
def test_the_hypergraph_adds_up_over_blocks_of_prefixes(monkeypatch, keep_reloads):
    monkeypatch.setattr(item_graphs, "_PREFIXES_A_BLOCK", 50)
    prefixes = Cases.of(random_sessions(1), keep_reloads).prefixes
    found = item_graphs.hypergraph(prefixes, 26, max_length=5, min_weight=0.05)
    np.testing.assert_allclose(found.toarray(), oracles.hypergraph(rows_of(prefixes.queries(5)), 26, 0.05))


def test_neighbours_are_the_heaviest_and_ties_go_to_the_lower_index():
    sessions = random_sessions(2, count=15)
    items, counts = item_graphs.heaviest_neighbours(sessions, 26, window=3, count=4)
    found = [[pair for pair in zip(*row, strict=True) if pair[1]] for row in zip(items, counts, strict=True)]
    assert found == oracles.neighbours(rows_of(sessions), 26, 3, 4)


def test_cotraining_picks_the_ten_best_and_draws_evenly_from_the_ranks_below():
    torch.manual_seed(0)
    ranks = torch.randperm(100)
    view = views.View(torch.ones(2000, 1), None, -ranks[:, None].float())
    picked = ranks[views.picks(view, depth=50)]
    assert (picked[:, :10].sort().values == torch.arange(10)).all()
    assert (picked.sort().values.diff() > 0).all()
    times = picked[:, 10:].flatten().bincount()
    assert len(times) == 50
    assert 400 < times[10:].min() <= times[10:].max() < 600


def test_the_divergence_on_drawn_items_is_close_to_the_full_one():
    torch.manual_seed(0)
    items, sessions = oracles.unit(torch.randn(600, 8)), (2 * torch.randn(64, 8), torch.randn(64, 8))
    targets = torch.randint(40, (64,))
    full = oracles.divergence(*sessions, items, targets, 0.2).item() / 64
    sampler = NegativeSampler(np.arange(600, 0, -1), 200, 0.5, items.device)
    estimates = []
    for seed in range(10):
        negatives = sampler.draw(np.random.default_rng(seed))
        vectors = items[torch.cat([targets, negatives.items])]
        estimates.append(divergence(sessions, vectors, Targets(targets, negatives, None), 0.2).item())
    assert np.mean(estimates) == pytest.approx(full, rel=0.15)


def test_cases_with_the_same_undrawn_target_move_it_together():
    torch.manual_seed(0)
    items, sessions = torch.randn(5, 3), (torch.randn(4, 3), torch.randn(4, 3))
    targets, drawn = torch.full((4,), 2), torch.tensor([0, 1, 3, 4])
    step = Targets(targets, Negatives(drawn, torch.zeros(4)), None)
    found = divergence(sessions, items[torch.cat([targets, drawn])], step, 0.5)
    assert_close(found, oracles.divergence(*sessions, items, targets, 0.5) / 4)


def test_the_divergence_in_bfloat16_stays_close(monkeypatch):
    torch.manual_seed(0)
    targets, drawn = torch.randint(700, (300,)), torch.arange(600)
    items, step = oracles.unit(torch.randn(700, 16)), Targets(targets, Negatives(drawn, torch.rand(600)), None)
    inputs = [each.requires_grad_() for each in (*2 * torch.randn(2, 300, 16), items[torch.cat([targets, drawn])])]
    results = []
    for halves in (False, True):
        monkeypatch.setattr(fast, "_HAS_BFLOAT16", halves)
        value = divergence(inputs[:2], inputs[2], step, 0.5)
        results.append((value, *torch.autograd.grad(value, inputs)))
    for wanted, found in zip(*results, strict=True):
        assert 0 < (found - wanted).norm() < 0.05 * wanted.norm()


@pytest.mark.parametrize("columns", [30, 5000])
def test_the_largest_values_of_each_row_are_those_of_torch(columns):
    torch.manual_seed(0)
    values = torch.stack([torch.randperm(columns) for _ in range(4)]).float()
    best = values.topk(7)
    assert torch.equal(largest.ranked_places(values - columns + 4, 7), best.indices)
    assert torch.equal(largest.keep_largest(values.clone(), 7), torch.zeros_like(values).scatter(1, best[1], best[0]))


def test_neighbour_attention_is_the_same_on_both_devices():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((9, 5), (9, 5), 5, 5)]
    nodes, counts, outer = torch.randint(9, (30, 3)), torch.randint(3, (30, 3)).float(), torch.randn(30, 5)
    counts[0] = 0
    found, wanted = (form(*inputs, nodes, counts) for form in (attend, _by_tensors))
    assert_close(found, wanted)
    assert_close(torch.autograd.grad(found, inputs, outer), torch.autograd.grad(wanted, inputs, outer))
    assert not found[0].any()


def test_halved_products_are_close_in_training_and_unused_outside_it(monkeypatch):
    monkeypatch.setattr(products, "halving_pays", lambda left, right: True)
    torch.manual_seed(0)
    left, right = (torch.randn(rows, 8, requires_grad=True) for rows in (70, 9))
    found, wanted, outer = products.dot_products(left, right), left @ right.T, torch.randn(70, 9)
    assert_close(found, wanted, atol=0.05, rtol=0.02)
    assert_close(*(torch.autograd.grad(each, (left, right), outer) for each in (found, wanted)), atol=0.1, rtol=0.02)
    with torch.no_grad():
        assert torch.equal(products.dot_products(left, right), wanted)


def test_propagation_in_bfloat16_is_close_in_training_and_unused_outside_it(monkeypatch):
    monkeypatch.setattr(fast, "_HAS_BFLOAT16", True)
    matrix = random_array((500, 500), density=0.5, format="csr", rng=np.random.default_rng(0)) / 125
    graph, dense = Graph(matrix), torch.from_numpy(matrix.toarray()).float()
    torch.manual_seed(0)
    vectors, outer = torch.randn(500, 8, requires_grad=True), torch.randn(500, 8)
    wanted = (vectors + dense @ vectors + dense @ dense @ vectors) / 3 + dense @ vectors
    found = graph.mean_of_powers(vectors, 2)() + graph.powers(vectors, 1)[0]()
    assert 1e-4 < (found - wanted).abs().max() < 0.02
    assert_close(*(torch.autograd.grad(each, vectors, outer) for each in (found, wanted)), atol=0.02, rtol=0)
    with torch.no_grad():
        assert_close(graph.mean_of_powers(vectors, 2)() + graph.powers(vectors, 1)[0](), wanted)
