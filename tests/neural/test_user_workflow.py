"""Users from the log file to the answer, through the library and the command line."""

import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import nextitem
from nextitem.cli.app import app

SETTINGS = {"epochs": 6, "dim": 16, "batch_size": 64, "embedding_rate": 0.05, "progress": False, "device": "cpu"}
GROUPS, USERS = 8, 16


def write_log(path, rows, columns=("session_id", "user_id", "item_id")):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        for session, user, items in rows:
            writer.writerows({"session_id": session, "user_id": user, "item_id": item} for item in items)
    return path


def visits(name, count):
    """Everyone starts at the home page, so only the user tells which two items follow."""
    users = np.random.default_rng(count).integers(USERS, size=count)
    return [(f"{name}{n}", f"user{u}", ["home", f"a{u % GROUPS}", f"b{u % GROUPS}"]) for n, u in enumerate(users)]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return nextitem.read(write_log(tmp_path_factory.mktemp("users") / "train.csv", visits("old", 300)))


@pytest.fixture(scope="module")
def model_file(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "dtc.nxt"
    nextitem.train(log, "dtc", **SETTINGS).save(path)
    return path


@pytest.mark.parametrize(
    ("name", "settings"),
    [("dtc", {"scl": {"weight": 1}}), ("dtc", {"preset": "best"})]
    + [(name, {"epochs": 6}) for name in ("coco", "insert", "hgru4rec", "iirnn")],
)
def test_a_saved_model_knows_its_users_and_treats_strangers_as_anonymous(log, tmp_path, name, settings):
    trained = nextitem.train(log, name, **SETTINGS | settings)
    trained.save(tmp_path / "model.nxt")
    model = nextitem.load(tmp_path / "model.nxt")
    best = [model.recommend(["home"], user=f"user{u}").items[0].item_id for u in range(USERS)]
    assert np.mean([item == f"a{u % GROUPS}" for u, item in enumerate(best)]) >= 0.75
    loaded, kept = ({i.item_id: i.score for i in m.recommend(["home"], user="user3").items} for m in (model, trained))
    assert loaded == pytest.approx(kept, abs=1e-4)
    assert model.recommend(["home", "a2"], user="stranger") == model.recommend(["home", "a2"])
    assert model.recommend(["home", "a2"]).fallback is None


def test_the_user_column_counts_in_evaluation_and_in_batch_answers(model_file, tmp_path):
    rows = visits("new", 40)
    named, withheld = (
        write_log(tmp_path / "a.csv", rows),
        write_log(tmp_path / "b.csv", rows, ("session_id", "item_id")),
    )
    scores = [
        json.loads(run("evaluate", model_file, path, "--json"))["metrics"]["mrr@20"] for path in (named, withheld)
    ]
    assert scores[0] > 0.95
    assert scores[1] < 0.8

    starts = write_log(tmp_path / "c.csv", [("x", "user1", ["home"]), ("y", "user6", ["home"])])
    run("recommend", model_file, "--sessions", starts, "--out", tmp_path / "out.csv", "-k", 1)
    assert [row["item_id"] for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())] == ["a1", "a6"]


@pytest.mark.parametrize(("name", "settings"), [("userpop", {}), ("vstan", {"remind": {"recency": 50}})])
def test_later_history_lets_in_earlier_sessions_of_the_evaluated_log_only_on_request(log, tmp_path, name, settings):
    model = nextitem.train(log, name, progress=False, **settings)
    later = write_log(tmp_path / "later.csv", [(f"s{n}", "user0", ["home", "b5"]) for n in range(60)])
    without, with_later = (nextitem.evaluate(model, later, later_history=flag).ranks.ranks for flag in (False, True))
    assert set(without) == {without[0]} == {with_later[0]} != {1}
    assert with_later[-1] == 1
    model.save(tmp_path / "model.nxt")
    printed = json.loads(run("evaluate", tmp_path / "model.nxt", later, "--later-history", "--json"))
    assert printed["metrics"]["mrr@20"] == pytest.approx(np.mean(1 / with_later))


def test_explanations_tell_taste_from_session_and_name_no_user(model_file):
    text = run("recommend", model_file, "home", "--user", "user3", "-k", 3, "--explain", "--json")
    first = json.loads(text)["items"][0]
    assert first["item_id"] == "a3"
    assert first["explanation"]["figures"]["taste_share"] > 0.2
    table = run("recommend", model_file, "home", "--user", "user3", "--explain")
    assert "from long-term taste, supported by" in table
    assert "user" not in text + table

    model = nextitem.load(model_file)
    anonymous = model.recommend(["home", "a3"], explain=True)
    assert anonymous.items == model.recommend(["home", "a3"]).items
    assert set(anonymous.to_frame()["session_share"]) == {1}
    assert model.recommend(["never seen"], k=1, explain=True).explanations[0].reasons == ["popular"]


def test_a_model_that_cannot_explain_names_one_that_can(log):
    with pytest.raises(nextitem.NextItemError, match=r"pop cannot explain.*dtc"):
        nextitem.train(log, "pop", progress=False).recommend(["home"], explain=True)


@pytest.mark.parametrize("name", ["dtc", "coco", "insert", "hgru4rec", "iirnn"])
def test_a_log_without_users_is_refused_with_models_that_would_work(tmp_path, name):
    path = write_log(tmp_path / "log.csv", visits("s", 5), ("session_id", "item_id"))
    with pytest.raises(nextitem.NextItemError, match=rf"{name} needs users.*--user-col.*attention.*vstan"):
        nextitem.train(path, name)
