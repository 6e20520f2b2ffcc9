from dataclasses import replace

import numpy as np
import pytest

from nextitem.core.history import UserHistory
from nextitem.core.vocabulary import UNKNOWN
from tests.core.builders import random_sessions, rows_of, sessions_of, split


def expected_past(training, user, start):
    ends = np.arange(len(training)) if training.times is None else training.times[training.offsets[1:] - 1]
    rows = [row for row in range(len(training)) if training.users[row] == user != UNKNOWN and ends[row] < start]
    return [rows_of(training)[row] for row in sorted(rows, key=ends.__getitem__)]


def assert_past(past, expected):
    assert split(*past.latest_items(7)) == [[item for row in rows for item in row][-7:] for rows in expected]
    offsets, latest = past.latest_sessions(3)
    sessions = rows_of(latest.queries(50))
    assert [sessions[offsets[row] : offsets[row + 1]] for row in range(len(past))] == [rows[-3:] for rows in expected]


@pytest.mark.parametrize(("timed_log", "timed_queries"), [(True, True), (True, False), (False, True), (False, False)])
def test_a_query_sees_the_sessions_that_ended_before_it_started(timed_log, timed_queries):
    training = random_sessions(0, count=60, timed=timed_log)
    queries = random_sessions(1, count=40, timed=timed_queries, first_day=-5, days=45).whole().queries(2)
    starts = queries.started_at if timed_log and timed_queries else [np.inf] * len(queries)
    history = UserHistory.from_arrays(UserHistory.of(training).to_arrays())
    assert_past(
        history.before(queries), [expected_past(training, *case) for case in zip(queries.users, starts, strict=True)]
    )


@pytest.mark.parametrize("timed", [True, False])
def test_a_training_session_sees_neither_itself_nor_later_ones(timed):
    training, rows = random_sessions(0, count=60, timed=timed), np.arange(60)[::-1]
    starts = training.times[training.offsets[rows]] if timed else rows
    expected = [expected_past(training, *case) for case in zip(training.users[rows], starts, strict=True)]
    past = UserHistory.of(training).before(training.whole()[rows].queries(1), training=True)
    assert_past(past, expected)
    assert_past(past[5:9], expected[5:9])


def test_a_log_without_users_gives_everyone_an_empty_past():
    history = UserHistory.of(replace(random_sessions(0), users=np.full(120, UNKNOWN, np.int32)))
    assert_past(history.before(sessions_of([[1], [1]], users=[UNKNOWN, 3]).whole().queries(5)), [[], []])
