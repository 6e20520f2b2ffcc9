import numpy as np
import pytest

from nextitem.core.ranking import Allowed
from nextitem.core.scorer import Run, Sizes, TrainingData
from nextitem.core.sessions import Cases
from nextitem.counting import covisit
from nextitem.registry import scorer_class
from tests.core.builders import random_sessions
from tests.counting import oracles

ITEMS = 25
NARROW = {"neighbours": 7, "candidates": 20}
REMIND = {"remind": {"recency": 0.3, "similarity": 0.6, "sessions": 3}}
SETTINGS = [
    ("pop", {}),
    ("pop", {"half_life_days": 3}),
    ("recent", {}),
    ("userpop", {}),
    ("userpop", {"history_length": 5}),
    ("covisit", {}),
    ("covisit", {"window": 2, "latest_items": 2}),
    ("sknn", {}),
    ("sknn", {**NARROW, "similarity": "jaccard"}),
    ("sknn", {**NARROW, "similarity": "cosine"}),
    ("vstan", {}),
    ("vstan", {**NARROW, "query_decay": 1.1, "recency_days": 5, "neighbour_decay": 2.05, "match_decay": 0.7}),
    ("vstan", {**NARROW, "extend_to": 4}),
    ("vstan", {**NARROW, "own_boost": 2.5}),
    ("vstan", {"remind.recency": 2}),
    ("vstan", {"remind.similarity": 2}),
    ("vstan", {**NARROW, **REMIND, "extend_to": 3, "own_boost": 1}),
]


def fit(name, sessions, settings):
    model = scorer_class(name)
    return model.fit(TrainingData(sessions, Sizes(ITEMS, 6)), model.Config.parse(settings), Run())


@pytest.mark.parametrize(("timed_log", "timed_queries"), [(True, True), (True, False), (False, True), (False, False)])
@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_scores_follow_the_formula(name, settings, timed_log, timed_queries):
    training = random_sessions(0, timed=timed_log)
    asked = random_sessions(1, count=25, timed=timed_queries, first_day=-10, days=55)  # before, during and after
    queries = Cases.of(asked, keep_reloads=True).prefixes.queries(50)
    scorer, visits = fit(name, training, settings), oracles.visits_of(training)
    expected = np.zeros((len(queries), ITEMS))
    for row, query in enumerate(oracles.visits_of(queries)):
        for item, score in getattr(oracles, name)(visits, query, scorer.config).items():
            expected[row, item] = score

    scores = scorer.score(queries, np.tile(np.arange(ITEMS), (len(queries), 1)))
    np.testing.assert_allclose(scores, expected, rtol=1e-5)

    best = scorer.top_k(queries, 5, Allowed.everything(len(queries)))
    np.testing.assert_allclose(best.scores.clip(0), -np.sort(-expected)[:, :5], rtol=1e-5)
    np.testing.assert_array_equal(scorer.score(queries, best.items), best.scores.clip(0))


@pytest.mark.parametrize("pairs_a_block", [1, 100, 10**6])
def test_covisit_keeps_each_items_strongest_followers(monkeypatch, pairs_a_block):
    monkeypatch.setattr(covisit, "_PAIRS_A_BLOCK", pairs_a_block)
    training = random_sessions(2, items=ITEMS - 2)
    scorer = fit("covisit", training, {"followers": 4, "window": 3})
    for item in range(ITEMS):
        counts = oracles.followers_of(oracles.visits_of(training), item, 3)
        row = slice(scorer.offsets[item], scorer.offsets[item + 1])
        strongest = sorted(counts.values(), reverse=True)[:4]
        assert scorer.strengths[row] == pytest.approx(strongest)
        assert [counts[follower] for follower in scorer.followers[row]] == pytest.approx(strongest)
