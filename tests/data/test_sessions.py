import random
from itertools import groupby

import numpy as np
import pytest

import nextitem
from nextitem.core.ordering import stable_order
from nextitem.core.threads import limit_threads
from tests.data.views import items_of, letters_of, table

START = 1_700_000_000


@pytest.mark.parametrize(("pause", "sessions"), [(1799, ["ab"]), (1800, ["ab"]), (1801, ["a", "b"])])
def test_only_a_pause_above_the_gap_starts_a_session(read, pause, sessions):
    assert letters_of(read(table("user,item,ts", f"u,a,{START}", f"u,b,{START + pause}"))) == sessions


def test_the_gap_cuts_only_events_that_have_no_session_id(read):
    log = table("session,user,item,ts", f"s,u,a,{START}", f"s,u,b,{START + 9000}", f",u,c,{START + 9001}")
    assert letters_of(read(log)) == ["ab", "c"]
    assert letters_of(read(log, session_col="none")) == ["a", "bc"]
    assert letters_of(read(log, session_col="none", gap="3h")) == ["abc"]


def test_without_times_file_order_holds(read):
    assert letters_of(read(table("session,item", "9,c", "1,z", "9,a", "1,b"))) == ["ca", "zb"]


def test_equal_times_keep_file_order_which_a_newest_first_file_reverses(write):
    rows = [f"1,{item},{START + time}" for item, time in zip("zbyadc", [0, 1, 1, 2, 3, 3], strict=True)]
    for ordered in (rows, rows[::-1]):
        path = write(table("session,item,ts", *ordered))
        assert letters_of(nextitem.read(path)) == ["zbyadc"]
        assert nextitem.inspect(path).tied_times == 2 / 5


def basket_rows():
    return [f"{order},{item},{START + order}" for order in range(40) for item in "abcdef"]


def test_baskets_are_shuffled_alike_whatever_the_file_order(read):
    log, rows = read(table("order_id,item,ts", *basket_rows())), basket_rows()
    assert {"".join(sorted(basket)) for basket in letters_of(log)} == {"abcdef"}
    assert {basket[0] for basket in letters_of(log)} == set("abcdef")
    assert "shuffled" in log.messages[0]
    random.Random(0).shuffle(rows)
    assert letters_of(read(table("order_id,item,ts", *rows))) == letters_of(log)
    assert letters_of(read(table("order_id,item,ts", *basket_rows()[60:]))) == letters_of(log)[10:]


def test_baskets_can_keep_their_order(read):
    assert set(letters_of(read(table("order_id,item,ts", *basket_rows()), ties="keep"))) == {"abcdef"}


@pytest.mark.parametrize("seed", range(5))
def test_sessions_by_gap_match_a_plain_loop(read, seed):
    rng = random.Random(seed)
    events = [(f"u{rng.randrange(8)}", time, f"i{rng.randrange(30)}") for time in rng.sample(range(60_000), 300)]
    expected = []
    for _, visits in groupby(sorted(events), key=lambda event: event[0]):
        last = -np.inf
        for _, time, item in visits:
            if time - last > 1800:
                expected.append((time, []))
            expected[-1][1].append(item)
            last = time
    log = read(table("user,ts,item", *(f"{user},{START + time},{item}" for user, time, item in events)))
    assert items_of(log) == [items for _, items in sorted(expected)]
    assert log.ids.items.ids == list(dict.fromkeys(item for items in items_of(log) for item in items))


def test_a_log_of_several_batches_is_the_same_on_one_thread():
    events = nextitem.simulate(sessions=30_000)
    assert len(events) > 1 << 17
    report = nextitem.inspect(events)
    assert (report.events, report.sessions) == (len(events), 30_000)
    with limit_threads(1):
        alone = nextitem.read(events)
    assert (alone.fingerprints() == nextitem.read(events).fingerprints()).all()


@pytest.mark.parametrize("bits", [1, 20, 62])
def test_the_fast_sort_is_numpys_stable_one(bits):
    keys = np.random.default_rng(bits).integers(-(2**bits) // 2, 2**bits // 2, 500).repeat(3)[::-1]
    assert (stable_order(keys) == keys.argsort(kind="stable")).all()
