import threading

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nextitem
from nextitem import NextItemError
from nextitem.workflow.versions import holding, previous_of

DAY, START = 86_400, 1_767_225_600


def train(log, model="covisit", **settings):
    return nextitem.train(log, model, progress=False, **settings)


def update(model, log, **options):
    return nextitem.update(model, log, progress=False, **options)


def remembered(model):
    sessions = model.memory.sessions
    bounds = zip(sessions.offsets, sessions.offsets[1:], strict=False)
    return sorted(model.ids.items.decode(sessions.items[start:stop]) for start, stop in bounds)


def walks(name, paths, day=0, days=1):
    """A log with a session for each path of items, spread over some days."""
    return pa.Table.from_pylist(
        [
            {
                "session_id": f"{name}{n}",
                "item_id": item,
                "time": int(START + (day + days * n / len(paths)) * DAY + step),
            }
            for n, path in enumerate(paths)
            for step, item in enumerate(path)
        ]
    )


def best(model, items, k=1, **options):
    return [item.item_id for item in model.recommend(items, k, **options).items]


@pytest.mark.parametrize("columns", [["session_id", "user_id", "timestamp"], ["user_id", "timestamp"], ["session_id"]])
@settings(max_examples=4, deadline=None, derandomize=True)
@given(cuts=st.lists(st.integers(100, 700), min_size=2, max_size=2), back=st.lists(st.integers(0, 700), min_size=2))
def test_an_event_counts_once_however_logs_overlap(columns, cuts, back):
    events = nextitem.simulate(sessions=250, items=500, users=20, days=0.2).select(["item_id", *columns])
    events = events if "session_id" in columns else events.drop_null()
    stops = [*sorted(cuts), len(events)]
    model = train(events[: stops[0]])
    for start, stop, overlap in zip(stops, stops[1:], back, strict=False):
        result = update(model, events[max(start - overlap - 1, 0) : stop], force=True)
        model = result.model
        if "timestamp" in columns:
            assert result.new_events == stop - start
    whole = train(events)
    if "timestamp" in columns:
        assert remembered(model) == remembered(whole)
    else:  # at a cut, a reload cannot be told from an overlap
        assert 0 <= whole.training.events - model.training.events <= 4
    assert update(model, events[stops[1] :]).new_events <= 4 * ("timestamp" not in columns)


def test_lines_without_ids_are_known_by_their_neighbours():
    lines = [[f"a{n}", f"b{n}", "c"] for n in range(30)]
    result = update(train(lines[:20]), [*lines[12:], lines[0]])
    assert remembered(result.model) == sorted([*lines, lines[0]])


def test_a_network_learns_new_items_and_users_and_keeps_its_old_ones():
    cycle = [[f"i{(n + step) % 30}" for step in range(4)] for n in range(600)]
    model = train(walks("old", cycle, days=10), "attention", epochs=4)
    newer = walks("new", 60 * [["i3", "novel", "sequel"], cycle[9], cycle[20]], day=10)
    result = update(model, newer.append_column("user_id", pa.array(["newcomer"] * len(newer))))
    assert (result.new_items, result.new_users) == (2, 1)
    assert result.check["after"]["hr@20"] > result.check["before"]["hr@20"]
    assert best(result.model, ["i3", "novel"]) == ["sequel"]
    assert best(result.model, ["i14", "i15"]) == ["i16"]
    with pytest.raises(NextItemError, match="trained on"):
        nextitem.evaluate(result.model, newer)


def test_old_data_fades_idle_items_expire_and_the_fallback_follows(tmp_path):
    model = train(walks("old", 300 * [["a", "classic", "b"]], days=100))
    newer = walks("new", 100 * [["a", "hit", "b", "hit"]], day=100, days=70)
    result = update(model, newer, out=tmp_path / "new.nxt")
    model = nextitem.load(tmp_path / "new.nxt")
    assert (result.expired_items, result.faded_events) == (1, 0)
    assert best(model, [], 9) == best(model, ["classic"], 9, allow=["hit"]) + best(model, [], 9)[1:]
    assert "classic" not in best(model, ["a"], 9) + best(model, [], 9)
    back = update(model, walks("back", [["a", "classic"]], day=170), keep="80d")
    assert "classic" in best(back.model, ["a"], 9)
    assert 3 * 265 < back.faded_events < 3 * 275
    assert update(back.model, walks("later", [["a", "b"]], day=171)).faded_events > 0


def test_a_rare_item_expires_only_on_request():
    model = train(walks("old", [["a", "rare"], *300 * [["a", "b"]]], days=100))
    newer = walks("new", [["a", "b"]], day=100)
    assert [update(model, newer, expire_after=period).expired_items for period in (None, "60d")] == [0, 1]


def test_neither_a_long_pause_nor_a_wrong_clock_expires_anything():
    model = train(walks("old", 100 * [["a", "b", "c"]], days=10))
    result = update(model, walks("new", [["x", "y"]], day=3000))
    assert (result.expired_items, result.faded_events) == (0, 0)
    assert best(result.model, [], 1) != ["x"]


def test_a_worse_model_is_refused_and_a_bad_update_is_rolled_back(cli, saved, tmp_path):
    good = [[f"i{n % 20}", f"i{(n + 1) % 20}"] for n in range(200)]
    noise = [[f"i{n % 20}", f"i{(n + 7) % 20}"] for n in range(1000)]
    train(walks("old", good)).save(file := tmp_path / "shop.nxt")
    original, log = file.read_bytes(), saved(walks("new", [*noise, *good * 5], day=1), "new.csv")
    refused = cli("update", file, log)
    assert refused.status == 2
    assert "clearly worse" in refused.err
    assert (file.read_bytes(), previous_of(file).exists()) == (original, False)
    assert cli("rollback", file).status == 2

    assert cli("update", file, log, "--force", "--json").json["new_events"] == 4000
    assert cli("update", file, log, "--json").json["skipped"] == {"already learned": 4000}
    assert previous_of(file).read_bytes() == original
    assert cli("update", file, "--catalogue", saved([{"item_id": "i1", "price": 5}], "stock.csv")).status == 0
    assert previous_of(file).read_bytes() == original
    assert cli("rollback", file).status == 0
    assert nextitem.load(file).training.events == 400
    assert best(nextitem.load(file), [], 5, where={"price": 5}) == ["i1"]


def test_changes_of_one_file_take_turns(model_file):
    user = nextitem.load(model_file).ids.users.ids[0]
    forgetting = threading.Thread(target=nextitem.forget, args=(model_file, user))
    with holding(model_file) as current:
        forgetting.start()
        forgetting.join(0.3)
        assert forgetting.is_alive()
        current.save(model_file)
    forgetting.join()
    assert user not in nextitem.load(model_file).ids.users.ids


def test_a_counting_model_ends_as_if_trained_on_everything(events):
    updated, whole = update(train(events[:5000], "vstan"), events[4000:]).model, train(events, "vstan")
    for items in (["sku-3"], ["sku-5", "sku-9"]):
        scores = [[item.score for item in model.recommend(items).items] for model in (updated, whole)]
        assert np.allclose(*scores, rtol=1e-4)
