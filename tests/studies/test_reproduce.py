import shutil
from xml.etree import ElementTree

import pytest

import nextitem
from nextitem import NextItemError
from nextitem.data.datasets.building import parts_by_time
from nextitem.studies import reproducing
from nextitem.studies.experiment import combinations, full_settings
from nextitem.studies.study import load_study

STUDY = """
title = "A ring"
metrics = ["hr@10", "hr@20", "mrr@20"]
subsets.short = ["main:fold1", "window:w=1"]
data.time = { label = "By time", dataset = "ring", published = { covisit = [1.11, 2.22, 3.33] } }
data.folds = { label = "Folds", dataset = "ring", folds = true, tuned_on = "time" }
rows.pop = { label = "Popular", model = "pop" }
rows.covisit = { label = "Co-visits", model = "covisit", cost = 2, grid = [{ followers = 1 }, { followers = 50 }] }
rows.narrow = { label = "Narrow", base = "covisit", on.ring = { window = 1 } }
parts.data = { title = "Data", data = ["time"], statistics = true }
parts.bars = { title = "Bars", data = ["time"], rows = ["pop", "covisit"], against = "covisit", figure = "bars" }
parts.lengths = { title = "Lengths", data = ["folds"], rows = ["pop"], figure = "lengths", plotted = ["hr@20"] }
parts.cost = { title = "Cost", data = ["time"], rows = ["pop", "covisit"], figure = "cost" }

[parts.main]
title = "Main"
data = ["time", "folds"]
rows = ["pop", "covisit", "narrow"]
tests = [["covisit", "pop"]]

[parts.window]
title = "Window"
data = ["time"]
rows = ["covisit"]
references = { covisit = "pop" }
sweep = { symbol = "w", label = "window", setting = "window", values = [1, 20] }
figure = "lines"
"""


@pytest.fixture
def reproduce(log, tmp_path, monkeypatch):
    monkeypatch.setattr(reproducing, "load_dataset", lambda name: parts_by_time(log))
    (tmp_path / "ring.toml").write_text(STUDY)
    study = str(tmp_path / "ring.toml")
    return lambda **options: nextitem.reproduce(study, tmp_path / "out", jobs=0, progress=False, **options)


def test_a_study_is_run_drawn_and_drawn_again_from_its_results_alone(reproduce, tmp_path, monkeypatch):
    out, result = tmp_path / "out", reproduce(only="short,time,lengths:fold2")
    assert "| Co-visits | " in result.tables
    assert r"\*\*\* (1.11)" in result.tables
    assert r"↓\*\*\*" in result.tables
    assert result.results.entry("folds", "narrow").settings.items() >= {"followers": 50, "window": 1}.items()
    # 2 trials, 3 rows by time and on fold 1, and pop on fold 2. The sweep's two runs are those of two rows.
    assert len(list((out / "runs").glob("*.json"))) == 9
    assert "Co-visits" in "".join(ElementTree.parse(out / "window.svg").getroot().itertext())

    shutil.rmtree(out / "runs")
    written = {path: path.read_bytes() for path in out.rglob("*.*")}
    assert {out / name for name in ("results.md", "bars.svg", "tables/main_folds.tex")} <= written.keys()
    assert "By time: Co-visits has the next item" in (out / "report.html").read_text("utf-8")
    for path in written.keys() - {out / "results.json"}:
        path.unlink()
    monkeypatch.setattr(reproducing, "load_dataset", None)
    reproduce(train=False)
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == written


def test_trial_settings_reach_the_trials_of_the_models_that_have_them_and_no_other_run(reproduce, tmp_path):
    usual = reproduce(only="main:folds:covisit:fold1").results.entry("folds", "covisit")
    limited = STUDY.replace('"By time",', '"By time", trial_settings = { window = 1, epochs = 2 },')
    (tmp_path / "ring.toml").write_text(limited)
    entry = reproduce(only="main:folds:covisit:fold1").results.entry("folds", "covisit")
    assert entry.trials[1].validation != usual.trials[1].validation
    assert entry.settings["window"] == usual.settings["window"] != 1


def test_the_settings_of_data_reach_its_runs_and_no_trial(reproduce, tmp_path):
    usual = reproduce(only="main:covisit:fold1").results
    limited = STUDY.replace('"By time",', '"By time", tuned_on = "time", settings = { window = 1, epochs = 2 },')
    (tmp_path / "ring.toml").write_text(limited)
    results = reproduce(only="main:covisit:fold1").results
    assert results.entry("time", "covisit").settings["window"] == 1
    assert results.entry("folds", "covisit").settings["window"] != 1
    assert results.entry("time", "covisit").trials == usual.entry("folds", "covisit").trials


def test_the_results_alone_spare_a_later_call_its_trials_unless_the_metric_changes(reproduce, tmp_path):
    runs = tmp_path / "out" / "runs"
    first = reproduce(only="main:folds:covisit:fold1").results.entry("folds", "covisit")
    shutil.rmtree(runs)
    later = reproduce(only="main:folds:covisit:fold2").results.entry("folds", "covisit")
    assert (later.trials, later.settings) == (first.trials, first.settings)
    assert not any((runs / f"{trial.key}.json").exists() for trial in first.trials)

    (tmp_path / "ring.toml").write_text('chosen_by = "hr@20"' + STUDY)
    other = reproduce(only="main:folds:covisit:fold2").results.entry("folds", "covisit")
    assert other.trials[1].validation > first.trials[1].validation  # HR is never below NDCG


def test_parts_and_folds_add_up_over_several_calls(reproduce):
    first = reproduce(only="main:folds:pop:fold1")
    assert "Co-visits" not in first.tables
    later = reproduce(only="main:folds:pop:fold2,main:folds:covisit:fold2").results
    assert [run.fold for run in later.entry("folds", "pop").runs] == [1, 2]
    cases = first.results.summary("folds", "pop").cases + later.summary("folds", "covisit").cases
    assert later.summary("folds", "pop").cases == cases
    assert next(test for test in later.tests if test.data == "folds").metrics["hr@20"].corrected < 0.001


def test_runs_that_a_killed_call_left_are_collected(reproduce, monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("experiment", "reproducing"):
            patch.setattr(f"nextitem.studies.{module}.collect", lambda results, runs: None)
        assert reproduce(only="main:time:pop").results.summary("time", "pop") is None
    page = reproduce(train=False).tables
    assert "| Popular | " in page
    assert "| Co-visits (not run) | (1.11)" in page


def test_the_report_shows_sessions_only_on_request(reproduce, tmp_path):
    for examples in (True, False):
        reproduce(only="main:folds:pop:fold2", examples=examples)
        assert ("Sample sessions" in (tmp_path / "out/report.html").read_text("utf-8")) == examples
        assert (tmp_path / "out/tables/examples.csv").exists() == examples


def test_results_on_other_data_are_dropped(reproduce, log, monkeypatch):
    reproduce(only="main:time:pop")
    monkeypatch.setattr(
        reproducing, "load_dataset", lambda name: parts_by_time(log.keep_events(log.sessions.items > 3))
    )
    assert [entry.name for entry in reproduce(only="main:time:narrow").results.entries] == ["narrow"]


def test_a_smoke_run_says_so_and_never_mixes_with_real_results(reproduce):
    assert "smoke run" in reproduce(quick=True, only="main").tables
    with pytest.raises(NextItemError, match="holds the results of 'ring-quick'"):
        reproduce(only="main")


@pytest.mark.parametrize(
    ("study", "only", "message"),
    [("slc", "", "Did you mean 'scl'"), ("scl", "tabel", "Did you mean 'table'"), ("scl", "beta:narm", "No run")],
)
def test_mistakes_are_named(study, only, message):
    with pytest.raises(NextItemError, match=message):
        nextitem.reproduce(study, only=only)


@pytest.mark.parametrize("name", ["scl", "dtc"])
def test_every_line_of_the_papers_has_valid_settings(name):
    study = load_study(name)
    assert all(study.select(["core"]))
    for data, line in {(c.data, c.line.name): c[:2] for part in study.select([]) for _, c in part}.values():
        rows, dataset = study.lineage(line.row), study.data[data].dataset
        layers = [layer for row in rows for layer in (row.settings, row.on.get(dataset, {}))]
        for trial in combinations(rows[0].grid):
            assert full_settings(rows[0].model, *layers, trial, line.settings)
    assert {len(combinations(row.grid)) for row in study.rows.values() if row.grid} <= {6}
    assert all(row in study.rows for data in study.data.values() for row in data.published)
