import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import nextitem
from nextitem import NextItemError, Span
from nextitem.cli.app import app
from nextitem.counting.covisit import Covisit
from nextitem.registry import model_names, scorer_class
from nextitem.studies.search import Proposal
from nextitem.studies.trials import Trial


def tune(log, model="covisit", out=None, **options):
    return nextitem.tune(log, model, out, **{"progress": False, **options})


def outcomes(result):
    return [(trial.settings, trial.validation) for trial in result.trials]


def test_the_defaults_come_first_and_train_takes_the_winner(log, tmp_path):
    result = tune(log, out=tmp_path / "best.toml", trials=4, settings={"window": 1, "max_length": 20})
    older = nextitem.split(log).older
    figures = [
        nextitem.train(older, progress=False, **options).training.validation["metrics"]["covisit"]["ndcg@20"]
        for options in ({"model": "covisit", "window": 1}, {"config": tmp_path / "best.toml"})
    ]
    assert figures == [result.trials[0].validation, result.best.validation]
    assert figures[1] > figures[0]
    assert all(trial.settings.keys() == {"followers", "latest_items"} for trial in result.trials)


def test_the_sessions_on_which_compare_tests_choose_nothing(log):
    items = log.sessions.items.copy()
    newest = len(nextitem.split(log).newer.sessions.items)
    items[-newest:] = np.random.default_rng(0).permutation(items[-newest:])
    other = replace(log, sessions=replace(log.sessions, items=items))
    assert outcomes(tune(other, trials=2)) == outcomes(tune(log, trials=2))
    assert outcomes(tune(other, trials=1, whole=True)) != outcomes(tune(log, trials=1, whole=True))


def test_an_interrupted_search_resumes_as_if_nothing_had_happened(log, tmp_path, monkeypatch):
    fits, fit, out = [], Covisit.fit, tmp_path / "best.toml"

    def interrupted(*arguments):
        fits.append(1)
        if len(fits) == 4:
            raise KeyboardInterrupt
        return fit(*arguments)

    expected = outcomes(tune(log, trials=8))
    monkeypatch.setattr(Covisit, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tune(log, out=out, trials=8)
    assert "of 3 is best" in out.read_text()
    assert len(tune(log, out=out, trials=1, seed=1).trials) == 1
    assert outcomes(tune(log, out=out, trials=8)) == expected
    assert len(fits) == 10


def test_a_failed_trial_is_recorded_and_a_small_space_runs_out(log, tmp_path):
    result = tune(log, out=tmp_path / "best.toml", space={"window": [0, 1, 2]})
    states = {trial.settings["window"]: trial.state for trial in result.trials}
    assert states == {20: "complete", 0: "failed", 1: "complete", 2: "complete"}
    assert "window cannot be 0" in repr(result)
    assert "window cannot be 0" in (tmp_path / "best.trials.json").read_text()


def test_a_trial_that_kills_the_process_is_not_repeated(log, tmp_path, monkeypatch):
    tune(log, out=tmp_path / "best.toml", trials=1)
    with monkeypatch.context() as patch:
        patch.setattr(Covisit, "fit", lambda *arguments: exit())
        with pytest.raises(SystemExit):
            tune(log, out=tmp_path / "best.toml", trials=3)
    states = [trial.state for trial in tune(log, out=tmp_path / "best.toml", trials=3).trials]
    assert states == ["complete", "failed", "complete"]


def test_a_target_is_tuned_for_and_written_down(tmp_path):
    shop = nextitem.read(nextitem.simulate(sessions=600, items=40))
    aimed, usual = (tune(shop, out=tmp_path / f"{target}.toml", trials=1, target=target) for target in ("cart", None))
    assert aimed.best.validation != usual.best.validation
    assert nextitem.train(shop, config=tmp_path / "cart.toml", progress=False).training.target == "cart"


def test_time_is_a_budget_too(log):
    assert len(tune(log, time_budget="0.001s").trials) == 1


def test_a_network_that_falls_behind_is_pruned(log, monkeypatch):
    earlier = [
        Trial(number=n, settings={"dim": n}, state="complete", curve=[0.5] * 3, validation=0.5) for n in range(5)
    ]
    for value, expected in ((0.1, [False, False, True]), (0.6, [False] * 3)):
        proposal = Proposal({"dim": Span(0, 99)}, {"dim": 0}, earlier, 0)
        assert [proposal.is_hopeless([value] * epochs) for epochs in (1, 2, 3)] == expected
    monkeypatch.setattr(Proposal, "is_hopeless", lambda self, curve: True)
    first, second = tune(log, "stamp", trials=2, settings={"dim": 8, "epochs": 2}).trials
    assert [(trial.state, len(trial.curve)) for trial in (first, second)] == [("complete", 2), ("pruned", 1)]


@pytest.mark.parametrize("name", sorted(set(model_names()) - {"recent"}))
def test_every_model_accepts_the_ends_of_its_space(name):
    config = scorer_class(name).Config()
    assert config.search_space()
    for setting, values in config.search_space().items():
        for value in values[:2] if isinstance(values, Span) else values:
            config.parse({setting: value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "recent"}, "no setting left"),
        ({"space": {"windw": [1]}}, "Did you mean 'window'"),
        ({"space": {"window": 3}}, "Give a list"),
        ({"space": {"window": {"low": 9, "high": 1}}}, "the lower first"),
        ({"metric": "ndcg20"}, "Did you mean 'ndcg@20'"),
        ({"target": "purchase"}, "no event types"),
        ({"trials": 0}, "1 or more"),
        ({"time_budget": "soon"}, "time budget"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(log, tmp_path, options, message):
    with pytest.raises(NextItemError, match=message):
        tune(log, out=tmp_path / "best.toml", **options)
    assert list(tmp_path.iterdir()) == []


def test_the_command_reads_a_space(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"visit{session},sku{(session + step) % 9}\n" for session in range(80) for step in range(3))
    (tmp_path / "log.csv").write_text("".join(["session_id,item_id\n", *rows]))
    (tmp_path / "space.toml").write_text("remind.recency = { low = 0, high = 1 }\n")
    command = "tune log.csv --model vstan --space space.toml --trials 2 --out best.toml --json"
    printed = json.loads(CliRunner().invoke(app, command).stdout)
    assert 0 < printed["trials"][1]["settings"]["remind.recency"] < 1
    assert tomllib.loads((tmp_path / "best.toml").read_text())["model"] == "vstan"
