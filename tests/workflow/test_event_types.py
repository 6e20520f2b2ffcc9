"""Event types and times, in a request and as a model's input."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

import nextitem
from nextitem.core.log import Ids
from nextitem.core.request import session_of
from nextitem.core.scorer import Run, TrainingData
from nextitem.core.vocabulary import Vocabulary
from tests.rerank.builders import quick_auto

IDS = Ids(Vocabulary("ab"), Vocabulary(), Vocabulary(["View", "cart"]))
NOON = 1_772_366_400  # on 2026-03-01, UTC


@pytest.fixture(scope="module")
def trained():
    events = nextitem.simulate(sessions=500, items=100, users=0)
    model = quick_auto(events[:-150])
    assert {"times", "types"} <= set(model.ranker.scorer.judge.blocks)
    return model, events[-150:]


def test_a_request_gets_the_answer_that_a_log_gets(trained):
    model, later = trained
    shouted = later.set_column(4, "event_type", pa.array([name.upper() for name in later["event_type"].to_pylist()]))
    expected, events = nextitem.recommend_sessions(model, shouted).to_pandas(), later.to_pandas()
    differs = 0
    for name, session in events.groupby("session_id"):
        rows = expected[expected.session_id == name]
        best = model.recommend(session.item_id, event_types=session.event_type, times=session.timestamp).items
        assert [entry.item_id for entry in best] == list(rows.item_id)
        assert [entry.score for entry in best] == pytest.approx(list(rows.score), abs=1e-4)
        differs += best != model.recommend(session.item_id).items
    assert differs > 10


def test_the_command_takes_types_and_times(trained, cli, tmp_path):
    model, path = trained[0], tmp_path / "shop.nxt"
    model.save(path)
    items = model.ids.items.ids[:2]
    answer = cli("recommend", path, *items, "--event-types", "view, cart", "--times", f"{NOON},{NOON + 9}", "--json")
    assert (
        answer.json
        == nextitem.load(path).recommend(items, event_types=["view", "cart"], times=[NOON, NOON + 9]).to_dict()
    )
    refusal = cli("recommend", path, *items, "--event-types", "view")
    assert refusal.status == 2
    assert "1 event types for 2 items" in refusal.err


@pytest.mark.parametrize(
    "moment",
    [
        NOON,
        float(NOON),
        NOON * 1000,
        str(NOON * 10**6),
        NOON * 10**9,
        "2026-03-01T12:00:00Z",
        " 2026-03-01 12:00:00 UTC",
        "2026-03-01T13:00+01:00",
        datetime(2026, 3, 1, 12),
        datetime(2026, 3, 1, 7, tzinfo=timezone(timedelta(hours=-5))),
        np.datetime64("2026-03-01T12:00", "ns"),
    ],
)
def test_spellings_of_a_time(moment):
    assert session_of(IDS, np.array([0]), None, None, [moment]).times.tolist() == [NOON * 10**6]


@pytest.mark.parametrize("moment", ["yesterday", "01/03/2026", None, float("nan"), 1e300, True])
def test_an_unreadable_time_is_refused(moment):
    with pytest.raises(nextitem.NextItemError, match="as a time"):
        session_of(IDS, np.array([0]), None, None, [moment])


def test_times_order_the_events_and_strange_types_count_as_none():
    session = session_of(IDS, np.array([0, 1, 0, 1]), None, ["cart", "view", "wish", None], [3, 1, 4, 4], "ms")
    assert (session.items.tolist(), session.event_types.tolist()) == ([1, 0, 0, 1], [0, 1, -1, -1])
    assert session.times.tolist() == [1000, 3000, 4000, 4000]
    assert session_of(IDS, np.empty(0, int), None, [], []).times is None


def fork(random, count, types=("view", "cart")):
    """What follows an item depends on what was done with it, and a view is twice as common as a cart."""
    rows = []
    for session in range(count):
        item, kind = random.integers(5), types[random.random() < 0.3]
        rows += [(session, f"start {item}", kind), (session, f"after {kind} {item}", types[0])]
    return pa.table(dict(zip(["session_id", "item_id", "event_type"], zip(*rows, strict=True), strict=True)))


def test_attention_reads_types_and_does_without(tmp_path):
    log = fork(np.random.default_rng(0), 1500)
    nextitem.train(log, "attention", epochs=4, dim=16, scl={"weight": 0}, progress=False).save(tmp_path / "m.nxt")
    model = nextitem.load(tmp_path / "m.nxt")
    for item in range(5):
        for kind in ("view", "cart"):
            assert model.recommend([f"start {item}"], event_types=[kind]).items[0].item_id == f"after {kind} {item}"
        bare = model.recommend([f"start {item}"], k=2)
        assert [entry.item_id for entry in bare.items] == [f"after view {item}", f"after cart {item}"]
        assert model.recommend([f"start {item}"], k=2, event_types=["never seen"]) == bare


def test_one_type_or_none_adds_no_weights_until_an_update_brings_more():
    log = nextitem.read(fork(np.random.default_rng(0), 100, ("view", "view")))
    scorer = nextitem.train(log, "attention", epochs=1, dim=8, scl={"weight": 0}, progress=False).ranker.scorer
    assert scorer.network.readout.types is None
    typed = replace(log.sessions, event_types=np.arange(200, dtype=np.int32) % 2)
    updated = scorer.update(TrainingData(typed, log.ids.sizes._replace(event_types=2)), 50, Run())
    assert updated.network.readout.types.of_latest.any()
