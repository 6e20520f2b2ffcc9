import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nextitem
from nextitem.contract import check_model
from nextitem.core.ranker import Rules, allowed_for
from nextitem.core.scorer import Run, Sizes, TrainingData
from nextitem.core.sessions import Cases
from nextitem.core.visits import visits_of
from nextitem.rerank import learning, links
from nextitem.rerank.auto import Auto
from nextitem.rerank.features import joined
from tests.core.builders import random_sessions, rows_of

QUICK = {"epochs": 1, "dim": 16, "scl": {"weight": 1}, "least_cases": 50, "progress": False}


@pytest.fixture(scope="module")
def shop():
    return nextitem.split(nextitem.simulate(sessions=5000, items=300))


@pytest.fixture(scope="module")
def model(shop):
    return nextitem.train(shop.older, "auto", **QUICK)


def test_the_contract_holds_with_the_ranker_in_use(monkeypatch):
    """Its logs are so small that a single model would otherwise answer."""

    def learn(*arguments):
        judge, added, _ = learning.learn(*arguments)
        used.append(judge)
        return judge, added, 1.0

    used = []
    monkeypatch.setattr("nextitem.rerank.auto.learn", learn)
    monkeypatch.setattr("nextitem.rerank.sources._LARGE_SLICE", 50)
    monkeypatch.setattr(learning, "_GAIN_A_COST", -100)
    check_model("auto", least_cases=50, dim=16, scl={"weight": 1}, candidates={"dtc": 0, "attention": 30})
    assert len(used) == 3


def test_the_ranker_beats_each_source_on_later_sessions(model, shop):
    auto = model.ranker.scorer
    assert auto.judge is not None
    ours = nextitem.evaluate(model, shop.newer).metrics["ndcg@20"]
    for source in auto.panel.sources.values():
        alone = replace(model, ranker=replace(model.ranker, scorer=source))
        assert nextitem.evaluate(alone, shop.newer).metrics["ndcg@20"] < ours


def test_the_ranker_is_trained_on_the_features_that_serving_builds(model, shop):
    panel, sessions = model.ranker.scorer.panel, shop.newer.sessions_in(model.ids)
    cases = Cases.of(sessions, False)[:40]
    lists = learning.collect(panel, TrainingData(sessions, model.ids.sizes), cases, Run()).lists
    served = []
    for case in range(len(cases)):
        prefix = cases.prefixes[case : case + 1]
        for _, pool, blocks in panel.consider(prefix.queries(50), allowed_for(prefix, Rules(), False)):
            served += list(joined(blocks)[pool.items == cases.targets[case]])
    trained = lists.features[lists.offsets[:-1] + lists.targets]
    assert len(trained) == len(served) > 30
    for row in served:
        assert np.abs(trained - row).max(1).min() < 0.02


def test_the_head_of_a_list_does_not_depend_on_k(model):
    session = model.ids.items.ids[:3]
    long = model.recommend(session, k=290).items
    assert long[:20] == model.recommend(session).items
    assert len({item.item_id for item in long}) == 290
    assert [item.score for item in long] == sorted((item.score for item in long), reverse=True)


def test_reasons_are_true_of_their_items(model):
    session = model.ids.items.ids[:3]
    answer = model.recommend(session, k=30, explain=True)
    assert answer.items == model.recommend(session, k=30).items
    assert any(reason.startswith("often follows ") for why in answer.explanations for reason in why.reasons)
    for item, why in zip(answer.items, answer.explanations, strict=True):
        assert why.reasons
        assert item.seen or "viewed earlier" not in why.reasons
        assert "in this user's history" not in why.reasons


def test_a_source_that_does_not_pay_for_its_time_is_dropped(shop, monkeypatch):
    monkeypatch.setattr(learning, "_GAIN_A_COST", 100)
    model = nextitem.train(shop.older.take(np.arange(2500)), "auto", **QUICK | {"candidates": {"dtc": 0}})
    assert "Dropped for adding too little: covisit, vstan" in repr(model.training)
    assert len(model.recommend(model.ids.items.ids[:2]).items) == 20


def test_a_small_log_gets_the_best_single_model_and_is_told_so(shop):
    model = nextitem.train(shop.older.take(np.arange(400)), "auto", epochs=1, progress=False)
    assert "fell back to the best single model" in repr(model.training)
    assert model.recommend(model.ids.items.ids[:1], explain=True).explanations[0].reasons


def test_the_figures_of_train_come_from_sessions_that_the_ranker_did_not_learn(model, shop):
    cases = Cases.of(shop.newer.sessions, False)
    assert isinstance(model.ranker.scorer, Auto)
    assert learning.is_spared(model.ranker.scorer.unlearned(cases)).all()


def test_a_time_budget_cuts_training_short(shop, monkeypatch):
    """Each step moves a false clock on by a second, so that this does not depend on the machine."""
    from nextitem.neural.trainer import Trainer

    steps, step = [], Trainer.step
    monkeypatch.setattr(time, "monotonic", lambda: float(len(steps)))
    monkeypatch.setattr(Trainer, "step", lambda *arguments: steps.append(None) or step(*arguments))
    for seconds in (60, 500):
        steps.clear()
        nextitem.train(shop.older, "auto", dim=8, time_budget=f"{seconds}s", progress=False, candidates={"dtc": 0})
        assert 0.5 * seconds < len(steps) <= seconds


def test_links_match_plain_counting():
    sessions = random_sessions(1, longest=14)
    table, expected = links.Links.of(TrainingData(sessions, Sizes(25))), [Counter() for _ in range(3)]
    for row in rows_of(sessions):
        for i, a in enumerate(row):
            for j, b in enumerate(row):
                expected[links.NEXT][a, b] += j == i + 1
                expected[links.PREVIOUS][a, b] += j == i - 1
                expected[links.LATER][a, b] += 1 / (j - i) if 0 < j - i <= 8 else 0
    for a in range(25):
        for b in range(25):
            entry = links._entry(table, a, b)
            stored = table.strengths[entry, :3] / 20 if entry >= 0 else np.zeros(3)
            assert_allclose(stored, np.log1p([4 * counts[a, b] for counts in expected]), atol=0.026)


def test_link_features_follow_from_the_links():
    sessions = random_sessions(1, longest=14)
    table, session = links.Links.of(TrainingData(sessions, Sizes(25))), [4, 0, 2, 1, 0]
    candidates, events = np.array([*range(25), 3], np.int32), (np.array([0, 5]), np.array(session, np.int32))
    features = links.link_features(table, np.array([0, 26]), candidates, *events, visits_of(*events))
    triples = Counter(triple for row in rows_of(sessions) for triple in zip(row, row[1:], row[2:], strict=False))
    for item, row in zip(candidates, features, strict=True):
        entries = [links._entry(table, voter, item) for voter in (0, 1, 2, 4)]
        latest_two = [table.strengths[entry] / 20 * (entry >= 0) for entry in entries[:2]]
        met = sum(entry >= 0 and voter != item for entry, voter in zip(entries, (0, 1, 2, 4), strict=True))
        assert_allclose(row[: 2 * links.KINDS], np.concatenate(latest_two), 1e-6)
        assert_allclose(row[[3 * links.KINDS, -2]], np.log1p([met, triples[1, 0, item]]), 1e-6)
