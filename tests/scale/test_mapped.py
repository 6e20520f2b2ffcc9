"""With tiny blocks and no memory to spare, a small log takes the paths of a huge one."""

import tempfile

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import nextitem
from nextitem import NextItemError
from nextitem.core import mapped
from nextitem.data import events, simulator, texts

SHOP = nextitem.simulate(sessions=400, items=60, days=4)
LOGS = {
    "sessions": SHOP,
    "users": SHOP.drop_columns("session_id"),
    "newest first": SHOP.take(np.arange(len(SHOP))[::-1]),
    "some unnamed": SHOP.set_column(0, "session_id", pa.array([None if "7" in s else s for s in SHOP[0].to_pylist()])),
}


def squeeze(monkeypatch):
    monkeypatch.setattr(mapped, "BLOCK", 37)
    monkeypatch.setattr(mapped, "memory_left", lambda: 0)
    monkeypatch.setattr(events, "_BATCH_ROWS", 100)
    monkeypatch.setattr(texts, "_BATCHES_A_MERGE", 3)


def is_mapped(array):
    return isinstance(array, np.memmap) or (isinstance(array, np.ndarray) and is_mapped(array.base))


@pytest.mark.parametrize("name", LOGS)
def test_a_log_read_through_files_is_the_same(name, monkeypatch):
    plain = nextitem.read(LOGS[name])
    fingerprints = plain.fingerprints()
    squeeze(monkeypatch)
    large = nextitem.read(LOGS[name])
    assert is_mapped(large.sessions.items)
    assert is_mapped(large.sessions.times)
    assert not is_mapped(plain.sessions.items)
    for column, values in plain.sessions.to_arrays().items():
        assert np.array_equal(getattr(large.sessions, column), values)
    assert [ids.ids for ids in large.ids] == [ids.ids for ids in plain.ids]
    assert (large.catalogue.columns, large.dropped) == (plain.catalogue.columns, plain.dropped)
    assert np.array_equal(large.fingerprints(), fingerprints)


@pytest.mark.parametrize("model", ["covisit", "vstan", "auto"])
def test_a_model_trained_through_files_has_the_same_bytes(model, monkeypatch, tmp_path):
    settings = {"epochs": 1, "dim": 8} if model == "auto" else {}
    nextitem.train(SHOP, model, progress=False, **settings).save(tmp_path / "plain")
    squeeze(monkeypatch)
    nextitem.train(SHOP, model, progress=False, **settings).save(tmp_path / "large")
    assert (tmp_path / "plain").read_bytes() == (tmp_path / "large").read_bytes()


def test_a_full_temporary_disk_is_named(monkeypatch):
    squeeze(monkeypatch)
    monkeypatch.setattr(mapped, "disk_left", lambda folder: 0)
    with pytest.raises(NextItemError, match=f"{tempfile.gettempdir()}.*TMPDIR"):
        nextitem.read(SHOP)


def test_the_simulator_streams_whole_sessions_in_order_with_a_long_tail(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(simulator, "_SESSIONS_A_TABLE", 700)
    assert cli("simulate", tmp_path / "shop.parquet", "--sessions", 5000, "--items", 2000, "--days", 0.5).status == 0
    assert (
        np.diff(parquet.read_table(tmp_path / "shop.parquet")["timestamp"].to_numpy()) >= np.timedelta64(0, "s")
    ).all()
    log = nextitem.read(tmp_path / "shop.parquet")
    counts = np.sort(np.bincount(log.sessions.items))[::-1]
    assert len(log.sessions) == 5000
    assert 0.3 < counts[:100].sum() / counts.sum() < 0.7
    assert (counts < 5).mean() > 0.3
