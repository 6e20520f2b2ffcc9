import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nextitem.core.sessions import Cases, Sessions
from nextitem.core.vocabulary import UNKNOWN
from tests.core.builders import random_sessions, rows_of, sessions_of, split

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
ragged = st.lists(st.lists(st.integers(0, 3), max_size=6), max_size=6)


@seeded
@given(ragged, st.booleans(), st.integers(1, 4))
def test_each_case_is_a_prefix_and_the_item_after_it(rows, keep_reloads, max_length):
    cases = Cases.of(sessions_of(rows), keep_reloads)
    found = zip(rows_of(cases.prefixes.queries(max_length)), cases.targets, strict=True)
    assert list(found) == [
        (row[:end][-max_length:], row[end])
        for row in rows
        for end in range(1, len(row))
        if keep_reloads or row[end] != row[end - 1]
    ]


@seeded
@given(ragged)
def test_reloads_and_repeats_stop_at_a_sessions_border(rows):
    sessions = sessions_of(rows)
    assert sessions.reloads().tolist() == [i > 0 and row[i - 1] == item for row in rows for i, item in enumerate(row)]
    assert sessions.repeats().tolist() == [item in row[:i] for row in rows for i, item in enumerate(row)]


@seeded
@given(ragged)
def test_taking_sessions_and_keeping_events(rows):
    sessions = sessions_of(rows, users=range(len(rows)), times=rows)
    taken = sessions.take(np.arange(len(rows))[::-1])
    assert rows_of(taken) == split(taken.offsets, taken.times) == rows[::-1]
    assert taken.users.tolist() == list(range(len(rows)))[::-1]
    assert rows_of(sessions.keep_events(sessions.items > 1)) == [[item for item in row if item > 1] for row in rows]


def test_a_query_holds_no_unknown_item_and_not_the_time_of_its_target():
    sessions = sessions_of([[1, 2, UNKNOWN, 3]], users=[4], times=[[10, 20, 30, 40]])
    queries = sessions.before(np.array([3])).queries(2)
    assert (rows_of(queries), queries.times.tolist(), queries.users.tolist()) == ([[2]], [20], [4])
    assert (queries.started_at.tolist(), queries.asked_at.tolist()) == ([10], [30])


def test_a_sample_of_cases_is_always_the_same():
    cases = Cases.of(random_sessions(0), keep_reloads=False)
    assert len(set(cases.sample(30).prefixes.ends)) == 30
    np.testing.assert_array_equal(cases.sample(30).prefixes.ends, cases.sample(30).prefixes.ends)
    assert cases.sample(10**6) is cases


def test_sessions_turn_into_arrays_and_back():
    sessions = Sessions.from_arrays(sessions_of([[1, 2], [3]], times=[[5, 6], [7]]).to_arrays())
    assert (rows_of(sessions), sessions.times.tolist(), sessions.event_types) == ([[1, 2], [3]], [5, 6, 7], None)
