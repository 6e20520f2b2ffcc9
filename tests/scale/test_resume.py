import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch

import nextitem
from nextitem.core.sessions import Cases
from nextitem.neural import batch, trainer
from nextitem.neural.network import Network
from nextitem.registry import model_class, model_names
from nextitem.workflow import checkpoints
from tests.core.builders import random_sessions

SHOP = nextitem.read(nextitem.simulate(sessions=150, items=40, users=10))
NETWORKS = [name for name in model_names() if issubclass(model_class(name), Network)]
# The command line, with a checkpoint at every chance.
EAGER = """
from nextitem.workflow import checkpoints
from nextitem.cli import main
checkpoints._LEAST_SECONDS = checkpoints._WORK_A_SAVE = 0
main()
"""


class StoppedError(Exception):
    pass


def weights_of(model):
    return model.ranker.scorer.state().arrays


@pytest.mark.parametrize(
    ("name", "settings", "saves"),
    [
        *((name, {"epochs": 1}, 2) for name in NETWORKS),
        ("gru4rec", {"epochs": 2, "scl": {"weight": 1, "form": "knn", "sample": 8, "search_every": 3}}, 2),
        ("attention", {"epochs": 3}, 1),
    ],
)
def test_training_that_is_stopped_again_and_again_ends_the_same(name, settings, saves, monkeypatch, tmp_path):
    monkeypatch.setattr(trainer, "_STRETCH", 2)
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_WORK_A_SAVE", 0)
    options = {"dim": 8, "batch_size": 80, "progress": False} | settings
    whole, save, made = nextitem.train(SHOP, name, **options), checkpoints.FolderCheckpoints.save, []

    def save_and_stop(*arguments):
        made.append(save(*arguments))
        if len(made) % saves == 0:
            raise StoppedError

    monkeypatch.setattr(checkpoints.FolderCheckpoints, "save", save_and_stop)
    for _ in range(40):
        try:
            resumed = nextitem.train(SHOP, name, checkpoints=tmp_path / "kept", **options)
            break
        except StoppedError:
            assert len(list((tmp_path / "kept").iterdir())) == 1
    assert len(made) >= saves
    assert resumed.training == whole.training
    assert all(np.array_equal(array, weights_of(resumed)[key]) for key, array in weights_of(whole).items())
    assert not (tmp_path / "kept").exists()


def wait_for_checkpoint(process, folder):
    while not list(folder.glob("[!.]*.checkpoint")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def train_arguments(shop, out):
    settings = ["--set", "epochs=2", "--set", "dim=16", "--set", "batch_size=64", "--set", "scl.weight=1"]
    return ["train", shop / "clicks.csv", "--model", "attention", *settings, "--threads", "1", "--out", out, "--json"]


def test_after_kill_9_the_same_command_gives_the_same_file(cli, shop, tmp_path):
    command = [sys.executable, "-c", EAGER, *train_arguments(shop, tmp_path / "m.nxt")]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        wait_for_checkpoint(process, tmp_path / "m.nxt.checkpoints")
        process.kill()
    assert "Resuming" in cli(*train_arguments(shop, tmp_path / "m.nxt")).err
    assert "Resuming" not in cli(*train_arguments(shop, tmp_path / "whole.nxt")).err
    assert (tmp_path / "m.nxt").read_bytes() == (tmp_path / "whole.nxt").read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["m.nxt", "whole.nxt"]


def test_two_processes_match_one_although_one_is_killed_midway(cli, shop, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "eager.py").write_text(EAGER)
    places = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1", *places]
    command = [*torchrun, tmp_path / "eager.py", *train_arguments(shop, tmp_path / "two.nxt")]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=loopback) as process:
        wait_for_checkpoint(process, tmp_path / "two.nxt.checkpoints")
        psutil.Process(process.pid).children()[-1].kill()
        out, said = process.communicate(timeout=200)
    assert process.returncode == 0, said
    assert said.count("Resuming") == 1
    assert json.loads(out)["model"] == "attention"
    cli(*train_arguments(shop, tmp_path / "one.nxt"))
    one, two = (
        nextitem.evaluate(nextitem.load(tmp_path / name), shop / "next_week.csv") for name in ("one.nxt", "two.nxt")
    )
    low, high = one.intervals["ndcg@20"]
    assert low < two.metrics["ndcg@20"] < high


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("make", [batch.separate_batches, batch.one_pass_batches])
def test_batches_built_on_the_device_hold_the_same_events(make, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setattr(batch, "_HOSTS", ())
    shuffling = [np.random.default_rng(0)] if make is batch.one_pass_batches else []
    for made, _ in make(Cases.of(random_sessions(0), False), 30, 3, torch.device(device), *shuffling):
        plain = batch.Batch(made.queries, made.read_positions, torch.device("cpu"))
        assert made.source is not None
        assert all(torch.equal(getattr(made, name).cpu(), getattr(plain, name)) for name in ("items", "rows", "ages"))
