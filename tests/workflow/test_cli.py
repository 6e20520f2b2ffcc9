import csv
import os
import subprocess
import sys
import time

import pytest
from pyarrow import parquet

import nextitem
from nextitem import model_file
from nextitem.neural.trainer import Trainer

AWKWARD_IDS = ["007", "7", "NA", "1e3", "12345678901234567890", "é/ü 商品", "0", "-1", "[PAD]"]


def test_train_shows_the_model_beside_the_yardsticks(cli, shop, tmp_path):
    outcome = cli("train", shop / "clicks.csv", "--out", tmp_path / "m.nxt", "--model", "covisit")
    assert outcome.status == 0
    for words in ("Validation", "covisit", "pop", "recently viewed", "never saw", "fallback"):
        assert words in outcome.out
    assert "Saved" in outcome.err


def test_the_cli_and_the_library_agree(cli, shop):
    model = nextitem.load(shop / "shop.nxt")
    session = [*model.ids.items.ids[:2], "nothing"]
    answer = cli("recommend", shop / "shop.nxt", *session, "-k", 3, "--json").json
    assert answer == model.recommend(session, k=3).to_dict()
    assert (answer["unknown"], answer["fallback"], [item["rank"] for item in answer["items"]]) == (
        ["nothing"],
        None,
        [1, 2, 3],
    )
    result = cli("evaluate", shop / "shop.nxt", shop / "next_week.csv", "--json").json
    assert result["metrics"] == nextitem.evaluate(model, shop / "next_week.csv").metrics


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_ids_keep_their_spelling_in_a_file_of_recommendations(cli, tmp_path, suffix):
    log, model, out = tmp_path / "log.csv", tmp_path / "m.nxt", tmp_path / f"out.{suffix}"
    log.write_text("session_id,item_id\n" + "".join(f"01,{item}\n" for item in AWKWARD_IDS), "utf-8")
    assert cli("train", log, "--out", model, "--model", "covisit", "--keep-reloads").status == 0
    assert cli("recommend", model, "--sessions", log, "--out", out, "-k", 50).status == 0
    rows = (
        parquet.read_table(out).to_pylist() if suffix == "parquet" else [*csv.DictReader(out.read_text().splitlines())]
    )
    assert list(rows[0]) == ["session_id", "item_id", "score", "rank"]
    assert sorted(row["item_id"] for row in rows) == sorted(AWKWARD_IDS)
    assert [(row["session_id"], int(row["rank"])) for row in rows] == [("01", rank) for rank in range(1, 10)]


def test_a_model_remembers_how_its_log_was_read(cli, tmp_path):
    (tmp_path / "a.csv").write_text("left,right\n1,a\n1,b\n2,b\n2,c\n")
    (tmp_path / "b.csv").write_text("left,right\n3,a\n3,b\n")
    options = ["--model", "covisit", "--session-col", "left", "--item-col", "right"]
    assert cli("train", tmp_path / "a.csv", "--out", tmp_path / "m.nxt", *options).status == 0
    assert cli("evaluate", tmp_path / "m.nxt", tmp_path / "b.csv", "--json").json["metrics"]["mrr@5"] == 1


def test_a_flag_wins_over_the_settings_file(cli, shop, tmp_path):
    (tmp_path / "s.toml").write_text('model = "pop"\nseed = 3\nmax_length = 7\n')
    flags = ["--config", tmp_path / "s.toml", "--model", "recent", "--set", "max_length=9", "--json"]
    training = cli("train", shop / "clicks.csv", "--out", tmp_path / "m.nxt", *flags).json
    assert (training["model"], training["seed"], training["settings"]["max_length"]) == ("recent", 3, 9)


def test_models_lists_every_setting_with_its_meaning(cli):
    models = cli("models", "--json").json["models"]
    assert {"pop", "vstan", "gru4rec", "attention"} <= {model["name"] for model in models}
    unexplained = [
        (model["name"], key) for model in models for key, row in model["settings"].items() if not row["help"]
    ]
    assert unexplained == []
    assert "scl.weight=auto" in cli("models", "attention").out


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (None, [], "log.csv"),
        ("", [], "empty"),
        ("session_id,item_id\n", [], "no "),
        ("session_id,item_id\n1,a\n2,b\n", [], "two events"),
        ("session_id,item_id\n1,a\n1,a\n", [], "--keep-reloads"),
        ("session_id,item_id\n1,a\n1,b\n", ["--item-col", "itme_id"], "'item_id'"),
        ("session_id,item_id\n1,a\n1,b\n", ["--model", "atention"], "Did you mean 'attention'"),
        (
            "session_id,item_id\n1,a\n1,b\n",
            ["--model", "gru4rec", "--set", "scl.wieght=1"],
            "Did you mean 'scl.weight'",
        ),
        ("session_id,item_id\n1,a\n1,b\n", ["--model", "gru4rec", "--set", "epochs=many"], "epochs cannot be 'many'"),
        ("session_id,item_id\n1,a\n1,b\n", ["--set", "epochs"], "KEY=VALUE"),
        ("session_id,item_id\n1,a\n1,b\n", ["--model", "gru4rec", "--device", "cuda:99"], "no GPU"),
    ],
)
def test_a_mistake_gets_status_2_and_leaves_the_old_model(cli, tmp_path, content, flags, words):
    if content is not None:
        (tmp_path / "log.csv").write_text(content)
    (tmp_path / "m.nxt").write_text("the old model")
    outcome = cli("train", tmp_path / "log.csv", "--out", tmp_path / "m.nxt", *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err
    assert (tmp_path / "m.nxt").read_text() == "the old model"


@pytest.mark.parametrize("model", ["gru4rec", "attention"])
def test_a_huge_learning_rate_stops_with_the_cause(cli, shop, tmp_path, model):
    flags = ["--model", model, "--set", "learning_rate=1e9", "--set", "epochs=2"]
    outcome = cli("train", shop / "clicks.csv", "--out", tmp_path / "m.nxt", *flags)
    assert outcome.status == 2
    assert "learning_rate" in outcome.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("owner", "name"), [(Trainer, "step"), (model_file.os, "fsync")])
def test_the_old_model_survives_ctrl_c(cli, shop, tmp_path, monkeypatch, owner, name):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    (tmp_path / "m.nxt").write_text("the old model")
    monkeypatch.setattr(owner, name, interrupt)
    outcome = cli("train", shop / "clicks.csv", "--out", tmp_path / "m.nxt", "--model", "fpmc", "--set", "epochs=1")
    assert outcome.status == 130
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the old model"]


def test_an_output_never_replaces_an_input(cli, shop):
    before = (shop / "clicks.csv").read_bytes()
    assert cli("train", shop / "clicks.csv", "--out", shop / "clicks.csv").status == 2
    assert (shop / "clicks.csv").read_bytes() == before


def test_help_imports_nothing_heavy():
    program = "import sys, nextitem.cli.app; print({'numpy', 'torch', 'duckdb', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_fresh_processes_train_the_same_model_on_one_core(shop, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    flags = ["--model", "attention", "--set", "epochs=2", "--threads", "1", "--device", "cpu", "--seed", "5"]
    started, before = time.monotonic(), os.times()
    for name in "ab":
        command = [sys.executable, "-m", "nextitem", "train", shop / "clicks.csv", "--out", tmp_path / name, *flags]
        subprocess.run(command, env=environment | {"PYTHONHASHSEED": str(ord(name))}, check=True, capture_output=True)
    busy = sum(os.times()[2:4]) - sum(before[2:4])
    assert busy < 1.15 * (time.monotonic() - started)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
