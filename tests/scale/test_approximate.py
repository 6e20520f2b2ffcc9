import numpy as np
import pytest
import torch

import nextitem
from nextitem.contract import check_model
from nextitem.core.ranking import Allowed, Ranking
from nextitem.neural import approximate, logits
from nextitem.neural.logits import Products, Shortlisted, tuned_index
from nextitem.neural.losses import scl
from nextitem.neural.losses.softmax import Overrides
from nextitem.neural.network import Encoding
from nextitem.neural.table import ItemTable

ITEMS, ROWS = 30_000, 60


@pytest.fixture(scope="module")
def world():
    """Clustered vectors with a bias, an index tuned on some queries, and other queries with their true logits."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(200, 23))
    vectors, sessions = (
        torch.tensor(centres[random.integers(200, size=count)] + random.normal(size=(count, 23))).float() / scale
        for count, scale in ((ITEMS, 7), (5 * ROWS, 1))
    )
    table = ItemTable(vectors, torch.tensor(random.normal(size=ITEMS)).float())
    index, _ = tuned_index(Products.of(Encoding(sessions[ROWS:]), table), table)
    overrides = Overrides(torch.tensor([1, 0]), torch.tensor([7, 9]), torch.tensor([99.0, 98.0]))
    exact = (sessions[:ROWS] @ vectors.T + table.bias).numpy()
    exact[[1, 0], [7, 9]] = 99, 98
    return Shortlisted(Products.of(Encoding(sessions[:ROWS], overrides), table), index), exact


@pytest.mark.parametrize("share", [1, 0.8, 0.1, 0.0003])
def test_nearly_all_of_the_best_allowed_items_are_found_and_scored_exactly(world, share, monkeypatch):
    monkeypatch.setattr(logits, "_FEW_ALLOWED", 100)
    shortlisted, exact = world
    mask = np.random.default_rng(1).random(ITEMS) < share
    best, depth = Ranking.empty(ROWS, 20), min(mask.sum(), 20)
    shortlisted.select(best, Allowed.everything(ROWS)._replace(mask=mask if share < 1 else np.empty(0, bool)))
    found, wanted = best.items[:, :depth], np.argsort(np.where(mask, -exact, np.inf), 1)[:, :depth]
    assert mask[found].all()
    assert (best.items[:, depth:] == -1).all()
    assert (found[:, :, None] == wanted[:, None]).any(1).mean() >= 0.98
    assert best.scores[:, :depth] == pytest.approx(np.take_along_axis(exact, found, 1), abs=1e-4)


def test_a_row_whose_whole_shortlist_is_excluded_still_gets_its_items(world):
    shortlisted, exact = world
    order, best = np.argsort(-exact[0]).astype(np.int32), Ranking.empty(ROWS, 20)
    shortlisted.select(best, Allowed(np.empty(0, bool), np.append(0, np.full(ROWS, 5000)), order[:5000]))
    assert best.items[0].tolist() == order[5000:5020].tolist()


def test_the_contract_holds_with_an_index():
    check_model("attention", approximate=True)


@pytest.mark.parametrize("name", ["gru4rec", "auto"])
def test_a_large_catalogue_gets_an_index_that_is_saved_and_reported(name, monkeypatch, tmp_path):
    monkeypatch.setattr(approximate, "LEAST_ITEMS", 100)
    past, later, _ = nextitem.split(nextitem.simulate(sessions=1500, items=800), share=0.1)
    settings = {"least_cases": 50} if name == "auto" else {}
    nextitem.train(past, name, epochs=2, dim=16, progress=False, **settings).save(tmp_path / "m.nxt")
    model = nextitem.load(tmp_path / "m.nxt")
    result = nextitem.evaluate(model, later)
    assert result.to_dict()["approximate"]
    assert "approximate" in repr(result)
    assert "approximate" in repr(model.training)
    scorer = model.ranker.scorer
    (scorer.panel.network if name == "auto" else scorer).index = None
    exact = nextitem.evaluate(model, later)
    assert not exact.approximate
    assert result.metrics == pytest.approx(exact.metrics, abs=0.005)


def test_scl_takes_its_neighbours_from_the_index(world, monkeypatch):
    vectors, values = torch.from_numpy(world[0].products.vectors[:4000]), []
    for least in (10**9, 100):
        monkeypatch.setattr(approximate, "LEAST_ITEMS", least)
        torch.manual_seed(0)
        values.append(scl.SCLLoss(form="knn", sample=64)(vectors).item())
    assert values[1] == pytest.approx(values[0], rel=0.02)
