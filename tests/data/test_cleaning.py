import numpy as np
import pytest

import nextitem
from nextitem import NextItemError
from nextitem.data.cleaning import cap_sessions
from tests.data.views import clicks, items_of, letters_of, table

PEOPLE = [["tent", "mat"], ["lamp", "spam"]] * 8


def after_tent(log, model="covisit"):
    return nextitem.train(log, model, progress=False).recommend(["tent"], k=1).items[0].item_id


@pytest.mark.parametrize("loops", [40, 100, 5000])
@pytest.mark.parametrize("model", ["covisit", "pop"])
def test_one_looping_session_cannot_steer_the_model(read, model, loops):
    content = clicks(["tent", "spam"] * loops, *PEOPLE, *[["tent", "mat"]] * 4)
    assert after_tent(read(content, session_cap=10**6), model) == "spam"
    assert after_tent(read(content), model) == "mat"


def test_a_heavy_session_keeps_its_latest_events_and_others_are_untouched(read):
    log, (message,) = cap_sessions(read(clicks("abcdefghijkl", "xyxyxyx", "pppppqpq"), session_cap=8))
    assert letters_of(log) == ["efghijkl", "yxyx", "pppppqpq"]
    assert log.dropped == {"session cap": 7}
    assert message.startswith("2 of 3 sessions")


def test_capped_sessions_are_still_ordered_by_their_start(read):
    rows = [f"bot,i{step},{1_700_000_000 + step}" for step in range(10)]
    log, _ = cap_sessions(read(table("session,item,ts", *rows, "ann,a,1700000002"), session_cap=4))
    assert list(log.session_ids) == ["ann", "bot"]


def test_the_cap_is_reported_and_evaluation_knows_the_whole_session(read):
    log = read(clicks(["tent", "spam"] * 500, *PEOPLE))
    model = nextitem.train(log, "covisit", progress=False)
    assert "996 of their events" in model.training.warnings[0]
    with pytest.raises(NextItemError, match="trained on 17 of"):
        nextitem.evaluate(model, log)


def test_ignored_items_are_never_learned_shown_or_scored(write, tmp_path):
    def orders(numbers, name):
        items = ["tent", "POST", "mat", "gift, wrapped"]
        rows = [f'{order},"{item}",{1_700_000_000 + order}' for order in numbers for item in items]
        return write(table("order_id,item,ts", *rows), name)

    catalogue = write(table("item,title", "tent,Tent", "POST,Postage", "new,New"), "items.csv")
    log = nextitem.read(orders(range(30), "old.csv"), ignore_items=["POST", "gift, wrapped"], catalogue=catalogue)
    assert sorted(log.listing.items.ids) == ["mat", "new", "tent"]
    nextitem.train(log, "covisit", progress=False).save(tmp_path / "model.nxt")
    model = nextitem.load(tmp_path / "model.nxt")
    assert not {item.item_id for item in model.recommend(["POST"], k=50).items} & {"POST", "gift, wrapped"}
    later = orders(range(35), "new.csv")
    for source in (later, nextitem.read(later)):
        result = nextitem.evaluate(model, source)
        assert (result.cases, result.skipped_sessions, result.unknown_targets) == (5, 30, 0)


def test_an_ignored_id_that_the_log_lacks_is_pointed_out(read):
    log = read(clicks(["a", "17850", "b"]), ignore_items=[17850.0, "PSOT"])
    assert (items_of(log), "'PSOT'" in log.messages[0]) == ([["a", "b"]], True)


def test_a_log_within_the_cap_is_not_copied():
    log = nextitem.read(nextitem.simulate(500))
    assert np.max(log.sessions.lengths) > 10
    assert cap_sessions(log) == (log, [])
