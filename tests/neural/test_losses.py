import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from nextitem.neural.batch import Negatives, Targets
from nextitem.neural.layers import fast
from nextitem.neural.losses import scl
from nextitem.neural.losses.geometry import alignment, uniformity
from nextitem.neural.losses.scl import SCLLoss
from nextitem.neural.losses.softmax import Overrides, cross_entropy
from nextitem.neural.negatives import NegativeSampler


def random_tensor(*shape, seed=0, dtype=torch.float64):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=dtype).requires_grad_()


def naive_scl(vectors, temperature, neighbours=None):
    """The paper's equations 7 and 9, an item at a time."""
    units = [vector / vector.norm() for vector in vectors]
    total = 0
    for own in units:
        terms = sorted((torch.exp(own @ other / temperature) for other in units), reverse=True)[:neighbours]
        total = total - torch.log(torch.exp(own @ own / temperature) / sum(terms))
    return total / len(units)


def assert_same_value_and_gradient(value, expected, inputs, **tolerances):
    assert_close(value, expected, **tolerances)
    for ours, theirs in zip(torch.autograd.grad(value, inputs), torch.autograd.grad(expected, inputs), strict=True):
        assert_close(ours, theirs, **tolerances)


@pytest.mark.parametrize("temperature", [0.05, 0.1, 1.0])
@pytest.mark.parametrize(
    ("form", "neighbours"), [("exact", None), ("sampled", None), ("knn", 2), ("knn", 8), ("knn", 10)]
)
def test_scl_matches_the_naive_formula(form, neighbours, temperature, monkeypatch):
    monkeypatch.setattr(scl, "_BLOCK_CELLS", 1 if form == "exact" else 10**6)  # several blocks, and one
    monkeypatch.setattr(scl, "_NEAREST_ROWS", 16)
    vectors = random_tensor(37, 4)
    loss = SCLLoss(form=form, temperature=temperature, neighbours=neighbours or 10)
    assert_same_value_and_gradient(loss(vectors), naive_scl(vectors, temperature, neighbours), [vectors])


@pytest.mark.parametrize(("count", "form"), [(400, "sampled"), (2000, "sampled"), (400, "knn")])
def test_samples_of_scl_average_to_the_whole(count, form):
    torch.manual_seed(0)
    vectors = random_tensor(count, 8)
    whole = SCLLoss(form=form, temperature=0.5, sample=count)(vectors)
    loss = SCLLoss(form=form, temperature=0.5, sample=100)
    mean = sum(loss(vectors) for _ in range(300)) / 300
    assert_close(mean, whole, rtol=0.01, atol=0)
    ours, theirs = (torch.autograd.grad(value, vectors)[0].flatten() for value in (mean, whole))
    assert torch.cosine_similarity(ours, theirs, 0) > 0.15 * (2000 / count)


@pytest.mark.parametrize("count", [3, 150])
def test_an_items_nearest_leave_out_itself(count):
    units = fast.unit(random_tensor(200, 6, dtype=torch.float32).detach())
    wanted = (units @ units.T).topk(count + 1).indices[:, 1:]
    assert torch.equal(scl.nearest(units, count).sort().values, wanted.sort().values)


def test_alignment_and_uniformity_match_their_definitions():
    sessions, items = (random_tensor(30, 5, seed=seed).detach() for seed in (1, 2))
    left, right = (vectors / vectors.norm(dim=1, keepdim=True) for vectors in (sessions, items))
    assert alignment(sessions, items) == pytest.approx(
        np.mean([math.dist(*pair) ** 2 for pair in zip(left, right, strict=True)])
    )
    assert uniformity(items) == pytest.approx(float(torch.pdist(right).square().mul(-2).exp().mean().log()))


@pytest.mark.parametrize("with_overrides", [False, True])
@pytest.mark.parametrize("with_barred", [False, True])
def test_the_full_softmax_matches_torch(with_overrides, with_barred):
    sessions, vectors, bias, extra = (
        random_tensor(4, 3),
        random_tensor(9, 3, seed=1),
        random_tensor(9),
        random_tensor(5),
    )
    targets, barred = torch.tensor([0, 8, 3, 3]), torch.tensor([1, 2, 4, 7]) if with_barred else None
    overrides = Overrides(torch.tensor([0, 0, 1, 3, 3]), torch.tensor([0, 1, 5, 7, 2]), extra)
    logits = sessions @ vectors.T + bias
    value = cross_entropy(
        sessions,
        logits[range(4), targets],
        vectors,
        bias,
        Targets(targets, Negatives(torch.arange(9), torch.zeros(9)), barred),
        overrides if with_overrides else None,
    )
    logits = sessions @ vectors.T + bias
    if with_overrides:
        logits = logits.index_put((overrides.cases, overrides.items), extra)
    if with_barred:
        logits = logits.scatter(1, barred[:, None], -math.inf)
    inputs = [sessions, vectors, bias] + [extra] * with_overrides
    assert_same_value_and_gradient(value, torch.nn.functional.cross_entropy(logits, targets), inputs)


def test_the_softmax_in_bfloat16_stays_close(monkeypatch):
    monkeypatch.setattr(fast, "_HAS_BFLOAT16", True)
    sessions, vectors, bias = (
        random_tensor(*shape, seed=len(shape) + shape[0], dtype=torch.float32) for shape in ((300, 4), (501, 4), (501,))
    )
    assert fast.halving_pays(sessions, vectors)
    targets = torch.arange(300)
    negatives = Negatives(torch.arange(501), torch.zeros(501))
    target_logits = (sessions @ vectors.T + bias)[targets, targets]
    value = cross_entropy(sessions, target_logits, vectors, bias, Targets(targets, negatives, None))
    expected = torch.nn.functional.cross_entropy(sessions @ vectors.T + bias, targets)
    assert_same_value_and_gradient(value, expected, [sessions, vectors, bias], rtol=0.02, atol=3e-4)


def test_weighted_negatives_estimate_a_sum_over_the_catalogue_without_bias():
    random = np.random.default_rng(0)
    counts, values = random.zipf(1.5, 300), random.random(300)
    sampler = NegativeSampler(counts, 40, 0.2, torch.device("cpu"))
    draws = [sampler.draw(random) for _ in range(3000)]
    estimates = [values[items] @ log_weights.exp().numpy() for items, log_weights in draws]
    assert np.mean(estimates) == pytest.approx(values.sum(), rel=0.01)


@pytest.mark.parametrize(("form", "block_cells"), [("exact", 2**22), ("exact", 2**15), ("knn", 2**22)])
def test_scl_in_bfloat16_stays_close(monkeypatch, form, block_cells):
    monkeypatch.setattr(scl, "_BLOCK_CELLS", block_cells)
    vectors, results = random_tensor(400, 16, dtype=torch.float32), []
    for halves in (False, True):
        monkeypatch.setattr(fast, "_HAS_BFLOAT16", halves)
        value = SCLLoss(form=form, neighbours=50)(vectors)
        results.append((value.item(), torch.autograd.grad(value, vectors)[0]))
    (wanted, slope), (found, halved_slope) = results
    assert found == pytest.approx(wanted, rel=0.01)
    assert 0 < (halved_slope - slope).norm() < 0.04 * slope.norm()


def test_a_unit_vector_that_has_decayed_to_nothing_gets_a_gradient_whose_square_is_finite():
    vectors = random_tensor(9, 4, dtype=torch.float32)
    vectors.data[0] = 1e-30
    gradient = torch.autograd.grad(SCLLoss()(fast.unit(vectors)), vectors)[0]
    assert gradient.square().isfinite().all()
