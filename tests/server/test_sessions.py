import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import nextitem
from nextitem.core.memory import mark_of
from nextitem.server.event_log import EventLog
from nextitem.server.events import Event, merged, of_user
from nextitem.server.stores import open_store
from tests.server.running import Server, plain, until

ITEMS = [f"sku-{number}" for number in (3, 11, 5, 8, 13, 21)]


def event(item, position=None, user=None, id_=None, time=10**15):
    return Event(item, user, None, time, False, position, id_)


def sessions_of(log):
    sessions = log.sessions
    rows = zip(log.session_ids, sessions.offsets, sessions.offsets[1:], strict=False)
    return {name: log.ids.items.decode(sessions.items[start:stop]) for name, start, stop in rows}


@pytest.fixture(params=["embedded", "redis"])
def address(request, tmp_path):
    return request.getfixturevalue("redis").url if request.param == "redis" else str(tmp_path / "kept.sqlite")


def test_events_are_ordered_and_counted_once():
    kept = []
    for arrival, position in enumerate([4, 1, 4, 3, 0, 2, 5, 1]):
        kept, _ = merged(kept, [event(str(position), position, time=10**15 + arrival)])
    assert [each.item for each in kept] == list("012345")
    assert len({each.time for each in kept}) == 6
    kept, new = merged([], [event("a", id_="x"), event("a", id_="x"), event("b"), event("b")])
    assert [each.item for each in new] == list("abb")
    assert [each.item for each in merged([], [event(str(n)) for n in range(250)])[0]] == list(map(str, range(50, 250)))


def test_a_shared_session_shows_nobody_anothers_events():
    events = [event("a"), event("b", user="ann"), event("c", user="bo")]
    assert of_user(events, None) == ("bo", [events[0], events[2]])
    assert of_user(events, "ann") == ("ann", events[:2])


def test_a_store_expires_is_bounded_and_forgets(address):
    with closing(open_store(address, 60)) as store, closing(open_store(address, 0.05)) as brief:
        for number in range(6):
            with store.locked(f"s{number}"):
                store.write(f"s{number}", [event("a"), event("b", user=f"u{number}")])
            time.sleep(0.002)
        with brief.locked("brief"):
            brief.write("brief", [event("a")])
        time.sleep(0.06)
        assert store.read("brief") == []
        store.sweep(4)
        assert store.forget({mark_of("u4")}) == 1
        assert [len(store.read(f"s{number}")) for number in range(6)] == [0, 0, 2, 2, 0, 2]


def test_kept_sessions_with_retries_on_several_workers_reach_the_log(model, model_file, address, tmp_path):
    with Server(model_file, "--session-store", address, "--log-dir", tmp_path / "log") as server:
        posts = [
            {"session_id": name, "item_id": item, "position": position}
            for position, item in reversed(list(enumerate(ITEMS)))
            for name in ("a", "b", 7)
            for _ in range(3)
        ]
        with ThreadPoolExecutor(6) as pool:
            answers = list(pool.map(lambda post: server.post(**post), posts))
        assert sum(answer["accepted"] for answer in answers) == 18
        assert sum(answer["duplicates"] for answer in answers) == 36
        for name in ("a", "b", "7", 7.0):
            assert (
                plain(server.ask(session_id=name, exclude_seen=True))
                == model.recommend(ITEMS, 20, None, True).to_dict()
            )

        facts = {"items": ITEMS[:2], "event_types": ["view", "cart"], "times": [1767952700, "2026-01-09T10:00:00Z"]}
        rows = zip(*facts.values(), strict=True)
        server.post(
            events=[{"session_id": "c", "item_id": i, "event_type": e, "time": t, "user": "u7"} for i, e, t in rows]
        )
        assert plain(server.ask(session_id="c")) == model.recommend(user="u7", **facts).to_dict()
        assert server.client.post("/v1/events", json=posts[0] | {"time": "2999-01-01"}).status_code == 422
        os.killpg(server.process.pid, signal.SIGKILL)

    assert sessions_of(nextitem.read(tmp_path / "log")) == {"a": ITEMS, "b": ITEMS, "7": ITEMS, "c": ITEMS[:2]}
    [shown] = (tmp_path / "log" / "_shown").iterdir()
    assert json.loads(shown.read_text().splitlines()[-1])["user_id"] == "u7"
    with pytest.raises(nextitem.NextItemError, match="No column looks like the item"):
        nextitem.read(shown)


def test_own_items_are_answered_while_redis_hangs_or_is_down(model_file, redis):
    def keeps():
        return server.client.post("/v1/events", json={"session_id": "s", "item_id": "sku-3"}).status_code == 200

    with Server(model_file, NEXTITEM_SESSION_STORE=redis.url) as server:
        assert keeps()
        redis.process.send_signal(signal.SIGSTOP)
        for _ in range(2):
            assert server.client.post("/v1/recommend", json={"session_id": "s"}).status_code == 503
            assert not keeps()
            assert server.ask(items=ITEMS, session_id="s")["fallback"] is None
            redis.process.kill()
        redis.stop()
        redis.start()
        assert until(keeps)
        assert "hush" not in json.dumps(server.said())


def test_the_log_mends_a_torn_line_and_deletes_only_on_request(tmp_path):
    log = EventLog(tmp_path)
    log.create()
    log.add_events("s", merged([], [event(item) for item in ITEMS * 30])[1])
    [today] = (tmp_path / "events").iterdir()
    with today.open("a") as file:
        file.write('{"timestamp": "2026-')
    log.add_events("t", [event("last")])
    read = nextitem.read(tmp_path)
    assert (sessions_of(read), read.dropped) == ({"s": ITEMS * 30, "t": ["last"]}, {"malformed row": 1})

    old, foreign = tmp_path / "events" / "2020-01-01.jsonl", tmp_path / "events" / "2019-notes.jsonl"
    old.touch(), foreign.touch()
    log.expire(86_400)
    assert (today.exists(), old.exists(), foreign.exists()) == (True, False, True)


def test_an_event_that_cannot_be_logged_is_not_acknowledged(model_file, tmp_path):
    with Server(model_file, "--log-dir", tmp_path / "log") as server:
        body = {"session_id": "s", "item_id": "sku-3", "event_id": "e1"}
        for name in ("events", "_shown"):
            (tmp_path / "log" / name).rmdir()
        assert server.client.post("/v1/events", json=body).status_code == 503
        assert server.ask(items=ITEMS)["items"]
        (tmp_path / "log" / "events").mkdir()
        assert server.post(**body)["accepted"] == 1
