from math import sqrt

import numpy as np
import pytest

from nextitem.core import index as index_module
from nextitem.core.distinct import distinct
from nextitem.core.index import SessionIndex
from nextitem.core.ranking import tie_order
from nextitem.core.vocabulary import UNKNOWN
from tests.core.builders import random_sessions, rows_of, sessions_of

MEASURES = {
    "jaccard": lambda a, b: len(a & b) / len(a | b),
    "cosine": lambda a, b: len(a & b) / sqrt(len(a) * len(b)),
}


def similarities(asked, indexed, measure):
    theirs = list(map(set, rows_of(indexed)))
    return np.array([[MEASURES[measure](a, b) for b in theirs] for a in map(set, rows_of(asked))])


def assert_true_similarities(best, table):
    for sessions, scores, row in zip(*best, table, strict=True):
        listed = sessions[sessions != UNKNOWN]
        assert len(set(listed)) == len(listed)
        assert (row[listed] > 0).all()
        np.testing.assert_allclose(scores[: len(listed)], row[listed], rtol=1e-6)


def test_distinct_keeps_the_order_of_first_appearance():
    values = np.random.default_rng(0).integers(-1, 300, 1000).astype(np.int32) * 65_536
    found, places = distinct(values)
    assert found.tolist() == list(dict.fromkeys(values.tolist()))
    np.testing.assert_array_equal(found[places], values)


@pytest.mark.parametrize(("timed", "items", "longest"), [(True, 60, 8), (False, 60, 8), (False, 2000, 300)])
@pytest.mark.parametrize("measure", MEASURES)
def test_most_similar_matches_all_pairs(measure, timed, items, longest):
    training = random_sessions(0, items=items, timed=timed, longest=longest)
    asked = random_sessions(1, count=40, items=items + 10, longest=longest)
    best = SessionIndex.of(training, items + 10).most_similar(asked.whole().queries(300), 10, measure, budget=10**7)
    table = similarities(asked, training, measure)
    assert_true_similarities(best, table)
    np.testing.assert_allclose(best.scores.clip(0), -np.sort(-table)[:, :10], rtol=1e-6)
    for sessions, row in zip(best.items, table.astype(np.float32), strict=True):
        in_order = sorted(np.flatnonzero(row), key=lambda session: (-row[session], tie_order.py_func(session)))
        assert sessions[sessions != UNKNOWN].tolist() == in_order[:10]


@pytest.mark.parametrize("measure", MEASURES)
def test_a_partner_is_the_most_similar_session_of_someone_else(measure):
    training = random_sessions(0, items=60)
    table = similarities(training, training, measure)
    table[(training.users[:, None] == training.users) & (training.users != UNKNOWN)] = 0
    np.fill_diagonal(table, 0)
    best = SessionIndex.of(training, 60).partners(measure=measure)
    assert_true_similarities(best, table)
    np.testing.assert_allclose(best.scores[:, 0].clip(0), table.max(axis=1), rtol=1e-6)


def test_a_session_that_shares_nothing_with_other_users_has_no_partner():
    index = SessionIndex.of(sessions_of([[0, 1], [0, 1], [2], [2]], users=[0, 0, UNKNOWN, UNKNOWN]), 3)
    assert index.partners().items[:, 0].tolist() == [UNKNOWN, UNKNOWN, 3, 2]


@pytest.mark.parametrize("budget", [1, 10, 40])
def test_similarities_stay_exact_on_a_small_budget(budget):
    training, asked = random_sessions(0), random_sessions(1)
    best = SessionIndex.of(training, 25).most_similar(asked.whole().queries(50), 3, budget=budget)
    assert (best.items[:, 0] != UNKNOWN).all()
    assert_true_similarities(best, similarities(asked, training, "jaccard"))


def test_a_popular_item_does_not_crowd_out_an_old_match_on_a_rare_one():
    index = SessionIndex.of(sessions_of([[0, 1], *[[0]] * 500]), 2)
    best = index.most_similar(sessions_of([[0, 1], []]).whole().queries(50), 1, budget=10)
    assert best.items.tolist() == [[0], [UNKNOWN]]
    assert best.scores[0, 0] == 1


def test_long_sessions_that_overspend_their_budget_never_read_past_a_list(monkeypatch):
    """Compiled code checks no bounds, so the search runs as plain Python here."""
    nearest, counts = index_module._nearest, []
    monkeypatch.setattr(index_module, "_search", index_module._search.py_func)
    monkeypatch.setattr(index_module, "_nearest", lambda *given: nearest(*given[:-1], counts.append(given[-1]) or 1))
    SessionIndex.of(random_sessions(0, count=20, items=60, longest=80), 60).partners(budget=20)
    assert min(counts) > 0
