import pickle
from pathlib import Path

import pytest

import nextitem
from tests.core.builders import split


def sessions_in(tmp_path, content):
    (tmp_path / "train.txt").write_bytes(content)
    log = nextitem.read(tmp_path / "train.txt")
    return [[int(log.ids.items.ids[item]) for item in row] for row in split(log.sessions.offsets, log.sessions.items)]


@pytest.mark.parametrize("protocol", [0, 2, 3, 4, 5])
def test_sessions_and_pairs_give_the_same_log(tmp_path, protocol):
    sessions = [[7, 7, 7], [7, 7], [7, 7], [300, 70_000, 2**40, 7]]
    cases = [(session[:end], session[end]) for session in sessions for end in range(len(session) - 1, 0, -1)]
    pair = tuple(map(list, zip(*cases, strict=True)))
    assert sessions_in(tmp_path, pickle.dumps(sessions, protocol)) == sessions
    assert sessions_in(tmp_path, pickle.dumps(pair, protocol)) == sessions


def test_two_sessions_are_not_taken_for_a_pair(tmp_path):
    assert sessions_in(tmp_path, pickle.dumps(([1, 2], (3.0, 4)))) == [[1, 2], [3, 4]]


def test_an_object_is_refused_and_never_made(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(nextitem.NextItemError, match="could run code"):
        sessions_in(tmp_path, pickle.dumps([[1, 2], Touch()]))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps([["a", "b"]]), "text or objects"),
        (pickle.dumps({1: [2]}), "text or objects"),
        (pickle.dumps([[1.5, 2]]), "whole numbers"),
        (pickle.dumps([]), "empty"),
        (pickle.dumps([1, 2]), "no list of sessions"),
        (pickle.dumps(([[1], [2]], [3])), "2 prefixes but 1 targets"),
        (pickle.dumps(([[1], [1, 2]], [2, 3])), "longest first"),
        (pickle.dumps([[1] * 500] * 500), "by reference"),
        (pickle.dumps([[1, 2, 3]] * 2)[:-4], "Cannot read the pickle"),
        (b"\x80\x03]r\xff\xff\xff\x7f.", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(nextitem.NextItemError, match=message):
        sessions_in(tmp_path, content)
