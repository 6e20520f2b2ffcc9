import re
import resource
import subprocess
import sys

import pytest

import nextitem
from nextitem import NextItemError
from nextitem.workflow import room

SHOP = nextitem.simulate(sessions=600, items=300)


def test_a_network_that_cannot_fit_is_refused_with_a_setting_that_does(monkeypatch):
    monkeypatch.setattr(room, "memory_left", lambda: 500_000)
    with pytest.raises(NextItemError, match="of memory") as refusal:
        nextitem.train(SHOP, "attention", progress=False)
    dim = int(re.search(r"--set dim=(\d+)", str(refusal.value))[1])
    assert nextitem.train(SHOP, "attention", dim=dim, epochs=1, progress=False).training.settings["dim"] == dim


def test_a_counting_model_that_cannot_fit_is_told_how_many_events_would(monkeypatch):
    monkeypatch.setattr(room, "memory_left", lambda: 100_000)
    with pytest.raises(NextItemError, match=r"--filter that keeps about 1,\d+ events"):
        nextitem.train(SHOP, "vstan", progress=False)


def test_a_model_too_large_for_its_disk_is_refused_before_training(cli, shop, monkeypatch, tmp_path):
    monkeypatch.setattr(room, "disk_left", lambda folder: 1000)
    outcome = cli("train", shop / "clicks.csv", "--out", tmp_path / "m.nxt")
    assert outcome.status == 2
    assert "another disk" in outcome.err
    assert "Epoch" not in outcome.err


def test_a_disk_that_fills_up_while_saving_leaves_the_old_model(shop, tmp_path):
    (tmp_path / "m.nxt").write_bytes(old := (shop / "shop.nxt").read_bytes())
    ended = subprocess.run(
        [sys.executable, "-m", "nextitem", "train", shop / "clicks.csv", "--model", "pop", "--out", tmp_path / "m.nxt"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000)),
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, "Any earlier file is intact" in ended.stderr) == (2, True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


@pytest.mark.parametrize("model", ["dhcn", "cotrec", "gcegnn"])
def test_a_graph_network_refuses_a_table_too_large_to_sweep(model, monkeypatch):
    monkeypatch.setattr("nextitem.neural.room._MOST_SWEPT_BYTES", 100_000)
    with pytest.raises(NextItemError, match=r"in every step.*--set dim="):
        nextitem.train(SHOP, model, progress=False)


@pytest.mark.parametrize("model", ["attention", "auto"])
def test_of_a_log_above_max_events_a_network_reads_the_newest_once(model):
    trained = nextitem.train(SHOP, model, max_events=1000, dim=8, progress=False)
    assert trained.training.notes["epochs"] == 1
    assert trained.training.events == len(SHOP)
    assert any("newest 1,000 events" in warning for warning in trained.training.warnings)
    later = nextitem.update(trained, nextitem.simulate(sessions=50, items=300, seed=1), force=True, progress=False)
    assert len(later.model.recommend(trained.ids.items.ids[:2]).items) == 20
