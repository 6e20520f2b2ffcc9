import numpy as np
import pytest

from nextitem.core import ranker as ranker_module
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.scorer import ModelConfig
from nextitem.core.vocabulary import UNKNOWN
from nextitem.counting.recent import Recent
from tests.core.builders import random_sessions, sessions_of

COUNTS = np.array([60, 50, 40, 30, 20, 10])


def rank(rows, k, keep_reloads=True, max_length=50, **rules):
    ranker = Ranker(Recent(ModelConfig(max_length=max_length)), COUNTS, keep_reloads)
    return ranker.rank(sessions_of(rows).whole(), k, Rules(**rules))


def test_short_rows_are_filled_with_popular_items_below_the_models_own():
    answers = rank([[1, 4], [], [UNKNOWN]], 4)
    assert answers.items.tolist() == [[4, 1, 0, 2], [0, 1, 2, 3], [0, 1, 2, 3]]
    assert answers.fell_back.tolist() == [False, True, True]
    assert (np.diff(answers.scores) < 0).all()


def test_the_latest_item_is_not_returned_unless_reloads_are_kept():
    assert rank([[3, 0], [3, UNKNOWN]], 3, keep_reloads=False).items.tolist() == [[3, 1, 2], [3, 0, 1]]


def test_exclude_seen_reaches_past_what_the_model_sees():
    assert rank([[0, 2, 4]], 4, max_length=1, exclude_seen=True).items.tolist() == [[1, 3, 5, UNKNOWN]]


@pytest.mark.parametrize("admitted", [[], [2, 5], [0, 1, 2, 3, 4, 5]])
def test_a_large_k_gives_every_admitted_item_once(admitted):
    items = rank([[0, 5]], 100, mask=np.isin(np.arange(6), admitted)).items[0]
    assert sorted(items[items != UNKNOWN]) == admitted


def test_no_prefixes_give_no_rows():
    assert rank([], 3).items.shape == (0, 3)


def test_batches_give_what_one_call_gives(monkeypatch):
    monkeypatch.setattr(ranker_module, "_BATCH_ROWS", 7)
    ranker, prefixes = Ranker(Recent(ModelConfig()), COUNTS, False), random_sessions(0, items=6).whole()
    batches = [answers.items for _, answers in ranker.rank_in_batches(prefixes, 4, Rules())]
    np.testing.assert_array_equal(np.concatenate(batches), ranker.rank(prefixes, 4, Rules()).items)
