import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextitem.core.errors import NextItemError
from nextitem.core.ranking import Allowed, Ranking, select_dense, select_sparse, tie_order
from nextitem.core.vocabulary import UNKNOWN


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(1, 200), st.integers(1, 30), st.booleans())
def test_dense_and_sparse_selection_agree_with_a_full_sort(seed, items, k, masked):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-3, 4, (3, items)).astype(np.float32)
    mask, excluded = rng.random(items if masked else 0) < 0.7, rng.integers(items, size=(3, 8), dtype=np.int32)
    allowed = Allowed(mask, np.arange(0, 25, 8), excluded.ravel())
    dense, sparse = Ranking.empty(3, k), Ranking.empty(3, k)
    select_dense(dense, allowed, np.arange(3), scores)
    for row in range(3):
        for part in np.array_split(rng.permutation(items).astype(np.int32), 2):
            select_sparse(sparse, allowed, row, part, scores[row, part])
        admitted = [item for item in range(items) if item not in excluded[row] and (not masked or mask[item])]
        best = sorted(admitted, key=lambda item: (-scores[row, item], tie_order.py_func(item)))[:k]
        assert dense.items[row].tolist() == best + [UNKNOWN] * (k - len(best))
        assert dense.scores[row].tolist() == scores[row, best].tolist() + [-np.inf] * (k - len(best))
    np.testing.assert_array_equal(sparse, dense)


def test_ties_favour_neither_low_nor_high_indices():
    best = Ranking.empty(1, 100)
    select_dense(best, Allowed.everything(1), np.arange(1), np.zeros((1, 10_000), np.float32))
    assert np.bincount(best.items[0] // 2500).tolist() == pytest.approx([25] * 4, abs=5)


def test_a_score_that_is_not_a_number_is_an_error():
    scores = np.array([[3, 2, np.nan]], np.float32)
    with pytest.raises(NextItemError, match="not a number"):
        select_dense(Ranking.empty(1, 1), Allowed.everything(1), np.arange(1), scores)
    with pytest.raises(NextItemError, match="not a number"):
        select_sparse(Ranking.empty(1, 1), Allowed.everything(1), 0, np.arange(3, dtype=np.int32), scores[0])


def test_a_range_of_rows_keeps_its_own_exclusions():
    allowed, best = Allowed(np.empty(0, bool), np.arange(3), np.array([0, 1], np.int32)), Ranking.empty(2, 1)
    select_dense(best.rows(1, 2), allowed.rows(1, 2), np.arange(1), np.array([[2, 3, 1]], np.float32))
    assert best.items.tolist() == [[UNKNOWN], [0]]
