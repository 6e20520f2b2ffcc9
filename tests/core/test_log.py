import numpy as np

from nextitem.core.catalogue import Catalogue
from nextitem.core.log import Ids, Log
from nextitem.core.vocabulary import UNKNOWN, Vocabulary
from tests.core.builders import rows_of, sessions_of


def log_of(rows, names=None, users=None):
    """Each letter of a row is an item, titled by its capital."""
    users = users or [None] * len(rows)
    ids = Ids(Vocabulary().extended("".join(rows)), Vocabulary().extended(filter(None, users)))
    sessions = sessions_of([ids.items.encode(row) for row in rows], ids.users.encode(users))
    return Log(sessions, ids, np.array(names or rows, object), Catalogue({"title": [*map(str.upper, ids.items.ids)]}))


def spelled(log):
    assert log.catalogue.columns["title"] == [item.upper() for item in log.ids.items.ids]
    return ["".join(log.ids.items.ids[item] for item in row) for row in rows_of(log.sessions)]


def test_a_part_of_a_log_knows_only_its_own_ids():
    part = log_of(["abc", "dcd", "eb"], users=["ann", None, "bo"]).take(np.array([1, 2]))
    assert spelled(part) == part.session_ids.tolist() == ["dcd", "eb"]
    assert (part.ids.items.ids, part.ids.users.ids) == (["d", "c", "e", "b"], ["bo"])
    assert part.sessions.users.tolist() == [UNKNOWN, 0]


def test_keeping_events_drops_the_sessions_left_empty():
    log = log_of(["abc", "a", "ca"])
    part = log.keep_events(log.sessions.items != 0)
    assert (spelled(part), part.session_ids.tolist()) == (["bc", "c"], ["abc", "ca"])


def test_nothing_taken_is_an_empty_log():
    part = log_of(["ab"]).take(np.array([], int))
    assert (len(part.sessions), part.ids.sizes, len(part.fingerprints())) == (0, (0, 0, 0), 0)


def test_sessions_in_other_vocabularies_mark_what_those_lack():
    sessions = log_of(["abc"], users=["ann"]).sessions_in(Ids(Vocabulary(["c", "x", "a"])))
    assert (rows_of(sessions), sessions.users.tolist()) == ([[2, UNKNOWN, 0]], [UNKNOWN])


def test_a_grown_log_keeps_the_old_numbers():
    grown = log_of(["abc", "d"]).grown_from(Ids(Vocabulary(["c", "a"])))
    assert (grown.ids.items.ids, spelled(grown)) == (["c", "a", "b", "d"], ["abc", "d"])


def test_a_fingerprint_follows_the_id_and_the_events_but_not_the_log():
    prints = log_of(["ab", "ab", "ba", "abb", "ac", "a"], names=["1", "2", "1", "1", "1", "1"]).fingerprints()
    assert len(set(prints)) == 6
    assert log_of(["xyb", "ab"], names=["9", "1"]).fingerprints()[1] == prints[0]
