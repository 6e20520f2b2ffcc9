import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import nextitem
from nextitem.model_file import read_state
from nextitem.workflow.versions import previous_of
from tests.server.running import Server, until

USER, ITEMS = "private-person", ["sku-3", "sku-11"]


@pytest.fixture(scope="module")
def log(events):
    events = events.select(["session_id", "user_id", "item_id", "timestamp"])[:3000]
    commonest = max(pc.value_counts(events["user_id"].drop_null()).to_pylist(), key=lambda row: row["counts"])["values"]
    return events.set_column(1, "user_id", pc.replace_substring_regex(events["user_id"], f"^{commonest}$", USER))


def user_columns(state):
    yield from (array for name, array in state.arrays.items() if name.endswith("users"))
    for part in state.parts.values():
        yield from user_columns(part)


def files_with(text, folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("vstan", {"extend_to": 5}), ("dtc", {"epochs": 1}), ("auto", {"epochs": 1, "least_cases": 50})],
)
def test_nothing_of_the_user_stays_in_the_file(log, tmp_path, name, settings):
    before = nextitem.train(log, name, progress=False, **settings)
    before.save(file := tmp_path / "shop.nxt")
    index = before.ids.users.ids.index(USER)
    assert nextitem.forget(file, USER).model_sessions == (before.memory.sessions.users == index).sum() > 1

    after = nextitem.load(file)
    assert not files_with(USER, tmp_path)
    columns = list(user_columns(read_state(file)))
    assert len(columns) > 1
    assert not any((column == index).any() for column in columns)
    assert after.recommend(ITEMS, user=USER) == after.recommend(ITEMS)
    ours, theirs = ({item.item_id for item in model.recommend(ITEMS).items} for model in (before, after))
    assert len(ours & theirs) >= 12
    if name == "dtc":
        old, new = (model.ranker.scorer.network.users.weight.detach().numpy() for model in (before, after))
        assert np.flatnonzero((old != new).any(1)).tolist() == [index]
        assert not new[index].any()


def test_no_update_rollback_or_retraining_brings_them_back(cli, log, saved, tmp_path_factory):
    file = tmp_path_factory.mktemp("models") / "shop.nxt"
    nextitem.train(log[:1500], "vstan", progress=False).save(file)
    nextitem.update(file, log[:2000], progress=False)
    removed = cli("forget", file, USER, "--json").json
    assert removed["model_sessions"] >= removed["previous_model_sessions"] > 0
    assert previous_of(file).exists()
    theirs, whole = log["user_id"].to_pylist().count(USER), saved(log, "all.csv")
    assert cli("update", file, whole, "--json").json["skipped"]["of forgotten users"] == theirs
    assert not files_with(USER, file.parent)
    assert cli("rollback", file).status == 0
    assert cli("train", whole, "--model", "vstan", "--out", file, "--json").json["events"] == len(log) - theirs
    later = log.set_column(0, "session_id", pa.array([f"again {name}" for name in log["session_id"].to_pylist()]))
    assert nextitem.update(file, later, force=True, progress=False).new_events == len(log) - theirs
    assert not files_with(USER, file.parent)


def test_the_loop_closes_and_a_running_server_forgets_too(cli, model_file, tmp_path):
    def visit(session, user):
        events = [{"session_id": session, "item_id": "sku-3"}, {"session_id": session, "item_id": "new", "user": user}]
        answer = server.post(events=events)
        server.ask(session_id=session)
        return answer

    with Server(model_file, "--log-dir", tmp_path / "log") as server:
        for session, user in (("first-visit", USER), ("second-visit", "someone-else"), ("third", "stays")):
            visit(session, user)
        assert server.ask(items=["new"])["unknown"] == ["new"]
        server.change(lambda: cli("update", model_file, tmp_path / "log"))
        assert server.ask(items=["new"])["unknown"] == []
        assert nextitem.update(model_file, tmp_path / "log").skipped == {"already learned": 6}

        server.change(lambda: cli("forget", model_file, USER))
        until(lambda: server.said("Removed forgotten users from the logs"))
        assert server.ask(session_id="first-visit", user=USER)["fallback"] == "popular"
        assert server.post(session_id="later", item_id="sku-3", user=USER)["ignored"] == 1
        assert not files_with(USER, tmp_path)
        assert server.ask(session_id="third")["fallback"] is None

    removed = cli("forget", model_file, "someone-else", "--log-dir", tmp_path / "log", "--json").json
    assert (removed["model_sessions"], removed["kept_sessions"], removed["log_lines"]) == (1, 1, 3)
    assert not files_with("someone-else", tmp_path)
    assert nextitem.read(tmp_path / "log").session_ids.tolist() == ["third"]
