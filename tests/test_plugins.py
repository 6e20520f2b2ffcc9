import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import nextitem
from nextitem import NextItemError, plugins
from nextitem.cli.app import app
from nextitem.counting.covisit import Covisit
from nextitem.model_file import read_state, write_state

EXAMPLE = Path(__file__).parents[1] / "examples/decay.py"
SIMPLE = "from nextitem.counting.covisit import Covisit\nclass Mine(Covisit): ...\n"
REGISTERED = f"{SIMPLE}import nextitem\nnextitem.register('mine')(Mine)\n"


def forget():
    os.environ.pop(plugins.VARIABLE, None)
    plugins._registered.clear()
    plugins._installed.cache_clear()
    plugins._import.cache_clear()


@pytest.fixture(autouse=True)
def clean_registry(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    forget()


@pytest.fixture(scope="module")
def log():
    return nextitem.read(nextitem.simulate(sessions=300, items=40))


def test_the_example_is_short_and_keeps_the_contract():
    plugins.use([str(EXAMPLE)])
    nextitem.check_model("decay")
    assert len(EXAMPLE.read_text().splitlines()) <= 40


def test_the_example_gets_scl_tuning_the_model_file_and_the_report(log, tmp_path):
    assert "half_life=0.5..8" in CliRunner().invoke(app, ["--plugin", str(EXAMPLE), "models", "decay"]).stdout
    fixed = {"epochs": 2, "dim": 8, "scl.weight": 1}
    assert "half_life" in nextitem.tune(log, "decay", tmp_path / "decay.toml", trials=2, settings=fixed).settings
    model = nextitem.train(log, config=tmp_path / "decay.toml", progress=False)
    model.save(tmp_path / "model.nxt")
    session = log.ids.items.ids[:2]
    loaded, trained = (
        dict(entry[:2] for entry in each.recommend(session).items)
        for each in (nextitem.load(tmp_path / "model.nxt"), model)
    )
    assert loaded == pytest.approx(trained, abs=1e-5)
    nextitem.compare(log, [str(tmp_path / "decay.toml")], tmp_path, jobs=0, progress=False)
    assert "decay: SCL weight 1" in (tmp_path / "report.html").read_text("utf-8")

    forget()
    with pytest.raises(NextItemError, match=r"needs the plug-in 'decay' from 'the file decay\.py'"):
        nextitem.load(tmp_path / "model.nxt")
    (tmp_path / "wider.py").write_text(EXAMPLE.read_text().replace("config.dim, config.dim", "config.dim, 9"))
    plugins.use([str(tmp_path / "wider.py")])
    with pytest.raises(NextItemError, match="layers have changed"):
        nextitem.load(tmp_path / "model.nxt")


def test_workers_find_a_file_and_an_edit_makes_a_new_run(log, tmp_path):
    keys = []
    for edit, jobs in (("", 1), ("", 0), ("# edited", 0)):
        forget()
        (tmp_path / "mine.py").write_text(REGISTERED + edit)
        plugins.use([str(tmp_path / "mine.py")])
        keys += nextitem.compare(log, "mine", jobs=jobs, progress=False).ranked["mine"].keys
    assert keys[0] == keys[1] != keys[2]


def test_a_model_from_a_notebook_runs_in_the_calling_process(log):
    nextitem.register("mine")(type("Mine", (Covisit,), {"__module__": "a notebook"}))
    assert list(nextitem.compare(log, "mine", progress=False).ranked) == ["mine"]


def test_an_installed_package_needs_no_flag_and_is_named_once_it_is_gone(log, tmp_path, monkeypatch):
    facts = tmp_path / "acme_models-1.0.dist-info"
    facts.mkdir()
    (facts / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-models\nVersion: 1.0\n")
    (facts / "entry_points.txt").write_text("[nextitem.models]\nmine = acme_models:Mine\n")
    (tmp_path / "acme_models.py").write_text(SIMPLE)
    monkeypatch.syspath_prepend(tmp_path)
    forget()
    nextitem.train(log, "mine", progress=False).save(tmp_path / "model.nxt")
    forget()
    assert nextitem.load(tmp_path / "model.nxt").training.model == "mine"
    shutil.rmtree(facts)
    forget()
    with pytest.raises(NextItemError, match="'mine' from 'the package acme-models'"):
        nextitem.load(tmp_path / "model.nxt")


@pytest.mark.parametrize("name", ["trap", "trap:Mine", "trap.py"])
def test_loading_imports_nothing_that_the_file_names(log, tmp_path, monkeypatch, name):
    (tmp_path / "trap.py").write_text(f"open('ran', 'w').close()\n{SIMPLE}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    nextitem.train(log, "pop", progress=False).save("model.nxt")
    state = read_state("model.nxt")
    for origin in (name, None):
        values = state.values | {"training": state.values["training"] | {"model": name}, "plugin": origin}
        write_state(replace(state, values=values), "forged.nxt")
        with pytest.raises(NextItemError, match="trap"):
            nextitem.load("forged.nxt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nextitem.register("narm"), "built-in"),
        (lambda: nextitem.register(Covisit), "Name the model"),
        (lambda: nextitem.register("mine")(torch.nn.Linear), "not a model"),
        (lambda: plugins.use(["absent.py"]), "no plug-in file"),
        (lambda: plugins.use(["absent_module"]), "neither"),
        (lambda: nextitem.SCLLoss(weight=10), "Multiply"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(NextItemError, match=message):
        mistake()


@pytest.mark.parametrize("form", ["sampled", "knn", "exact"])
def test_the_scl_loss_spreads_a_plain_torch_embedding(form):
    torch.manual_seed(0)
    embedding, loss = torch.nn.Embedding(200, 16), nextitem.SCLLoss(form=form, sample=64, temperature=0.5)
    embedding.weight.data += 2
    optimiser = torch.optim.Adam(embedding.parameters(), 0.2)
    for _ in range(60):
        optimiser.zero_grad()
        loss(embedding.weight).backward()
        optimiser.step()
    assert torch.nn.functional.normalize(embedding.weight).mean(0).norm() < 0.4  # it began at 0.9
