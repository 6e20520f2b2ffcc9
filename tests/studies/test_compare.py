import json
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import nextitem
from nextitem import NextItemError
from nextitem.cli.app import app
from nextitem.counting.covisit import Covisit
from nextitem.studies import breakdowns, pool, usage


def compare(log, models, out=None, **options):
    return nextitem.compare(log, models, out, **{"jobs": 0, "progress": False, **options})


def saved_runs(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "runs").glob("*.json")}


def test_figures_are_those_of_train_and_evaluate(log, tmp_path):
    older, newer, _ = nextitem.split(log)
    expected = nextitem.evaluate(nextitem.train(older, "covisit", progress=False), newer, exclude_seen=True)
    compare(log, "covisit", tmp_path, exclude_seen=True)
    summary = json.loads((tmp_path / "results.json").read_text())["entries"][0]["summary"]
    assert summary["metrics"] == pytest.approx(expected.metrics, rel=1e-5)
    assert summary["intervals"]["mrr@20"] == pytest.approx(expected.intervals["mrr@20"], rel=1e-5)
    assert summary["measures"]["coverage"] == pytest.approx(expected.coverage, rel=1e-5)
    assert summary["by"]["target"]["new"][:2] == pytest.approx(
        [expected.by_target["new"]["cases"], expected.by_target["new"]["metrics"]["hr@20"]], abs=1e-4
    )
    assert {sum(group[0] for group in groups.values()) for groups in summary["by"].values()} == {expected.cases}


def test_a_better_model_is_significant_and_a_model_against_itself_is_not(log, tmp_path):
    result = compare(log, "pop,covisit,covisit", tmp_path)
    lead = result.difference("covisit", "pop")
    assert lead.difference > 0.2
    assert lead.p < lead.corrected < 1e-6
    assert result.difference("covisit", "covisit (3)").corrected == 1
    assert "could be chance" in repr(result)
    assert len(saved_runs(tmp_path)) == 2


def test_only_what_changed_is_run_again(log, tmp_path):
    first = compare(log, "pop,covisit", tmp_path)
    before = saved_runs(tmp_path)
    assert compare(log, "pop,covisit", tmp_path).ranked == first.ranked
    assert saved_runs(tmp_path) == before
    changes = [{"settings": {"window": 1}}, {"seeds": [7]}, {"keep_reloads": True}, {"at": "1970-01-20"}]
    counts = []
    for change in changes:
        compare(log, "pop,covisit", tmp_path, **change)
        counts.append(len(saved_runs(tmp_path)))
    assert counts == [3, 5, 7, 9]


def test_seeds_of_a_network_are_averaged(log, tmp_path):
    result = compare(log, {"small": {"model": "stamp", "dim": 8, "epochs": 1}}, tmp_path, seeds=2)
    entry = result.results.entries[0]
    each = [run.metrics["mrr@20"] for run in entry.runs]
    assert each[0] != each[1]
    assert entry.summary.metrics["mrr@20"] == pytest.approx(np.mean(each))
    assert {"alignment", "uniformity", "latency_ms", "train_seconds"} <= entry.summary.measures.keys()
    assert np.load(tmp_path / "runs" / f"{entry.runs[0].key}.npz")["item_space"].shape[1] == 2


def test_a_failed_model_loses_no_other_and_is_tried_again(log, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Covisit, "fit", lambda *arguments: 1 / 0)
        result = compare(log, "covisit,pop", tmp_path)
        with pytest.raises(NextItemError, match="No model could be trained"):
            compare(log, "covisit")
    assert (list(result.ranked), result.failed) == (["pop"], {"covisit": "ZeroDivisionError: division by zero"})
    assert compare(log, "covisit,pop", tmp_path).failed == {}


def test_an_interrupted_comparison_keeps_its_finished_runs(log, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Covisit, "fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        compare(log, "pop,covisit", tmp_path)
    entries = json.loads((tmp_path / "results.json").read_text())["entries"]
    assert [entry["summary"] is not None for entry in entries] == [True, False]


def test_a_killed_worker_loses_only_its_own_run(log, monkeypatch):
    dying = "import os, nextitem.counting.covisit as module; module.Covisit.fit = lambda *a: os.kill(os.getpid(), 9); "
    monkeypatch.setattr(pool, "_PROGRAM", dying + pool._PROGRAM)
    result = compare(log, "covisit,pop,recent", jobs=2)
    assert set(result.ranked) == {"pop", "recent"}
    assert "status -9" in result.failed["covisit"]
    assert result.ranked["pop"].metrics == compare(log, "pop").ranked["pop"].metrics


def test_grids_choose_on_validation_data_alone(log):
    older, newer, _ = nextitem.split(log)
    grids = {"covisit": {"followers": [1, 100]}}
    entry = compare(older, "covisit", test=newer, grids=grids).results.entries[0]
    assert entry.trials[1].validation > entry.trials[0].validation
    assert entry.settings["followers"] == 100
    other = compare(older, "covisit", test=newer.take(np.arange(9)), grids=grids).results.entries[0]
    for ours, theirs in zip(entry.trials, other.trials, strict=True):  # a key covers the test sessions too
        assert ours.model_dump(exclude={"key"}) == theirs.model_dump(exclude={"key"})


def test_a_trial_has_the_validation_figure_of_train_and_never_learns_the_held_out_sessions(log, monkeypatch):
    older, newer, _ = nextitem.split(log)
    expected = nextitem.train(older, "covisit", progress=False).training.validation["metrics"]["covisit"]["ndcg@20"]
    updates, updater = [], Covisit.updater
    monkeypatch.setattr(Covisit, "updater", lambda scorer: updates.append(scorer) or updater(scorer))
    entry = compare(older, "covisit", test=newer, grids={"covisit": [{}, {"followers": 1}]}).results.entries[0]
    assert entry.trials[0].validation == pytest.approx(expected, rel=1e-5)
    assert len(updates) == 1  # the winner's


def test_sessions_that_were_trained_on_are_not_scored(log):
    older = log.take(np.arange(500))
    assert compare(older, "pop", test=log).ranked["pop"].sessions <= 100
    with pytest.raises(NextItemError, match="nothing to predict"):
        compare(older, "pop", test=older)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("pop,covist", {}, "Did you mean 'covisit'"),
        ("covisit:windw=3", {}, "Did you mean 'window'"),
        ("covisit:3", {}, "Cannot read the model"),
        ("pop", {"settings": {"epochs": 3}}, "Unknown setting 'epochs'"),
        ("covisit,sknn", {"grids": {"covisit": {"window": [1, 2]}, "sknn": {"reach": [9]}}}, "same number of trials"),
        ("pop", {"seeds": 0}, "one or more different seeds"),
        (",", {}, "no model"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(log, tmp_path, models, options, message):
    with pytest.raises(NextItemError, match=message):
        compare(log, models, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["results.json", "results.csv", "report.html"])
def test_another_file_of_that_name_is_not_overwritten(log, tmp_path, name):
    (tmp_path / name).write_text("[1]")
    with pytest.raises(NextItemError, match="Move it"):
        compare(log, "pop", tmp_path)
    assert (tmp_path / name).read_text() == "[1]"


def test_the_command_writes_no_id_and_no_path(tmp_path):
    rows = (f"visit{session},sku{(session + step) % 9}\n" for session in range(80) for step in range(3))
    (tmp_path / "log.csv").write_text("".join(["session_id,item_id\n", *rows]))
    (tmp_path / "a|b.toml").write_text('model = "covisit"\nwindow = 1\n')
    models = f"pop,{tmp_path / 'a|b.toml'}"
    arguments = ["compare", str(tmp_path / "log.csv"), "--models", models, "--out", str(tmp_path / "out"), "--json"]
    printed = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert printed["entries"][1]["settings"]["window"] == 1
    assert r"| a\|b |" in (tmp_path / "out/results.md").read_text()
    written = (tmp_path / "out/results.json").read_text()
    assert not any(word in written for word in ("sku", "visit7", str(tmp_path)))


@pytest.mark.skipif(sys.platform != "linux", reason="Peak memory is measured on Linux only")
def test_an_earlier_peak_of_memory_does_not_count():
    with usage.measured() as large:
        np.ones(25_000_000)
    with usage.measured() as small:
        pass
    assert large["peak_memory_mb"] - small["peak_memory_mb"] > 150


def test_diversity_and_popularity_at_their_extremes():
    counts = np.array([40, 30, 20, 10])
    assert breakdowns.spread(np.ones(4), counts) == {"coverage": 1, "popularity": 0.375, "diversity": 1}
    assert breakdowns.spread(np.array([9, 0, 0, 0]), counts) == {
        "coverage": 0.25,
        "popularity": 0.75,
        "diversity": 0.25,
    }
