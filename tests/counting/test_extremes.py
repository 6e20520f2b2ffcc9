import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextitem.core.ranking import Allowed
from nextitem.core.scorer import Run, Sizes, State, TrainingData
from nextitem.core.sessions import MICROSECONDS_A_DAY
from nextitem.core.vocabulary import UNKNOWN
from nextitem.counting import neighbours
from nextitem.registry import scorer_class
from tests.core.builders import START, random_sessions, sessions_of

MODELS = ["pop", "recent", "userpop", "covisit", "sknn", "vstan"]
USER_AWARE = {"extend_to": 5, "own_boost": 2, "remind.recency": 1, "remind.similarity": 1}


def fit(name, sessions, values=None, items=None):
    model = scorer_class(name)
    data = TrainingData(sessions, Sizes(items or int(sessions.items.max()) + 1))
    return model.fit(data, model.Config.parse(values or {}), Run())


def top(scorer, sessions, k=10):
    return scorer.top_k(sessions.whole().queries(50), k, Allowed.everything(len(sessions)))


@pytest.mark.parametrize("name", MODELS)
def test_an_empty_query_gives_an_empty_row(name):
    scorer, asked = fit(name, random_sessions(0)), sessions_of([[], [UNKNOWN]])
    assert (top(scorer, asked).items == UNKNOWN).all()
    assert not scorer.score(asked.whole().queries(50), np.array([[0, 1], [0, 1]])).any()


@pytest.mark.parametrize("name", MODELS)
def test_a_query_takes_no_memory_for_the_catalogues_width(name):
    scorer, asked = fit(name, random_sessions(0), items=1_000_000), sessions_of([[0, 1, 2]], users=[1])
    top(scorer, asked)
    tracemalloc.start()
    top(scorer, asked)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000


def test_pop_looks_past_excluded_and_masked_items():
    scorer = fit("pop", sessions_of([[item] * (10 - item) for item in range(10)]))
    allowed = Allowed(np.arange(10) % 2 == 0, np.array([0, 2, 2]), np.array([2, 0], np.int32))
    assert scorer.top_k(sessions_of([[1], [1]]).whole().queries(5), 2, allowed).items.tolist() == [[4, 6], [0, 2]]


def test_pop_keeps_items_whose_weight_has_faded_away():
    log = sessions_of([[0], [1]], times=[[START], [START + 5000 * MICROSECONDS_A_DAY]])
    assert top(fit("pop", log, {"half_life_days": 1}), log, 2).items.tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize("side", [-1, 1])
def test_vstan_scores_do_not_fade_or_grow_outside_the_training_period(side):
    scorer = fit("vstan", random_sessions(0), {"recency_days": 2})
    near, far = (
        top(scorer, sessions_of([[3, 1]], times=[[START + side * days * MICROSECONDS_A_DAY] * 2]))
        for days in (99, 9999)
    )
    np.testing.assert_array_equal(near.items, far.items)
    np.testing.assert_allclose(near.scores, far.scores, rtol=1e-6)
    assert 1e-3 < far.scores.min() <= far.scores.max() < 1e3


def test_vstan_lists_all_its_evidence_under_the_sharpest_decays():
    sharp = dict.fromkeys(["query_decay", "neighbour_decay", "match_decay", "recency_share"], 1e-5)
    best = top(fit("vstan", sessions_of([[0, 1], [2, 3]]), sharp), sessions_of([[0, 2]]), 4)
    assert best.items[0, 0] == 2
    assert (best.scores > 0).all()


def test_an_item_with_more_events_than_there_are_sessions_is_not_pushed_down():
    best = top(fit("vstan", sessions_of([[1, *[0] * 50], [2]]), {"idf_weight": 5}), sessions_of([[0]]), 2)
    assert best.items[0, 0] == 0
    assert best.scores[0, 0] == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("name", ["sknn", "vstan"])
def test_a_bot_votes_once_and_only_around_the_shared_item(name):
    scorer = fit(name, sessions_of([range(100_000), [5, 6]]), {"reach": 3})
    best = top(scorer, sessions_of([[40_000]]))
    assert sorted(best.items[0, :7]) == list(range(39_997, 40_004))
    assert best.items[0, 7] == UNKNOWN


def test_a_user_without_a_past_gets_the_session_only_answer():
    training, asked = random_sessions(0), random_sessions(1, count=20, first_day=40)
    plain, aware = fit("vstan", training), fit("vstan", training, USER_AWARE)
    for user in (UNKNOWN, 77):
        strangers = replace(asked, users=np.full(len(asked), user, np.int32))
        np.testing.assert_array_equal(top(aware, strangers), top(plain, strangers))
    assert (top(aware, asked).items != top(plain, asked).items).any()


def test_userpop_answers_a_known_user_who_has_not_clicked_yet():
    scorer = fit("userpop", sessions_of([[0, 1, 1], [2]], users=[0, 1]))
    assert top(scorer, sessions_of([[]], users=[0]), 3).items.tolist() == [[1, 0, UNKNOWN]]


def test_a_mapped_model_shares_the_fitted_ones_code_and_serves_many_threads(tmp_path):
    def mapped(state, folder):
        folder.mkdir()
        for name, array in state.arrays.items():
            np.save(folder / name, array)
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in state.arrays}
        return State(state.values, arrays, {name: mapped(part, folder / name) for name, part in state.parts.items()})

    asked = random_sessions(1)
    for number, values in enumerate([{}, USER_AWARE]):
        scorer = fit("vstan", random_sessions(0), values)
        expected, compiled = top(scorer, asked), len(neighbours._write_rows.signatures)
        restored = type(scorer).restore(mapped(scorer.state(), tmp_path / str(number)), scorer.config)
        with ThreadPoolExecutor(4) as pool:
            for best in pool.map(top, [restored] * 8, [asked] * 8):
                np.testing.assert_array_equal(best, expected)
        assert len(neighbours._write_rows.signatures) == compiled


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 9), max_size=60), st.integers(1, 40))
def test_neighbours_are_the_largest_values_and_the_later_of_equals(values, count):
    expected = sorted(range(len(values)), key=lambda place: (values[place], place))[-count:]
    assert sorted(neighbours._largest(np.array(values, np.float64), count)) == sorted(expected)
