import numpy as np
import pytest

from nextitem.core.vocabulary import UNKNOWN, Vocabulary, as_id

AWKWARD = ["007", "7", "NA", "1e3", "12345678901234567890", "é/ü 商品", "-1", "[PAD]", 'a"\n\\']


def test_ids_keep_their_spelling_through_an_array():
    vocabulary = Vocabulary.from_array(Vocabulary(AWKWARD).to_array())
    assert vocabulary.decode(vocabulary.encode(AWKWARD)) == AWKWARD
    assert vocabulary.encode(["07"]).tolist() == [UNKNOWN]


def test_growing_renumbers_nothing():
    assert Vocabulary(["b", "a"]).extended(["c", "a", "c", "d"]).ids == ["b", "a", "c", "d"]


@pytest.mark.parametrize("value", [17850, 17850.0, " 17850", np.int64(17850), np.float32(17850)])
def test_whole_numbers_are_one_id(value):
    assert as_id(value) == "17850"


def test_other_ids_are_left_alone():
    assert [as_id(value) for value in ("007", "1.0", 1.5, 10**20 + 1)] == ["007", "1.0", "1.5", str(10**20 + 1)]
