import shutil

import pytest
from typer.testing import CliRunner

import nextitem
from nextitem import NextItemError
from nextitem.cli.app import app


def test_a_name_is_downloaded_once(toy):
    assert nextitem.datasets("toy")[0].status == "not downloaded"
    assert len(nextitem.read("toy").sessions) == 4
    shutil.rmtree(toy)
    assert len(nextitem.read("Toy:test").sessions) == 2


def test_the_command_downloads_and_lists_credit_terms_and_checksums(toy):
    shown = CliRunner().invoke(app, ["datasets", "download", "toy"]).stdout
    assert all(word in shown for word in ("Status: ready", "Credit: these tests", "Terms: none", "sha256"))
    assert "foursquare" in CliRunner().invoke(app, ["datasets"]).stdout


def test_the_named_folder_comes_first(toy, tmp_path, monkeypatch):
    shutil.copytree(toy, tmp_path / "own/toy")
    monkeypatch.setenv("NEXTITEM_DATA", str(tmp_path / "own"))
    assert len(nextitem.read("toy").sessions) == 4
    assert not (tmp_path / "cache").exists()


def test_a_download_with_the_wrong_checksum_is_discarded(toy, tmp_path):
    (toy / "train.txt").write_text("<html>Please log in</html>")
    with pytest.raises(NextItemError, match="wrong checksum"):
        nextitem.read("toy")
    assert not list((tmp_path / "cache/nextitem/toy").iterdir())


def test_a_changed_file_is_refused_and_kept(toy, tmp_path):
    nextitem.read("toy")
    changed = tmp_path / "cache/nextitem/toy/test.txt"
    changed.write_text("mine")
    with pytest.raises(NextItemError, match=r"test\.txt has the wrong checksum"):
        nextitem.read("toy")
    assert (nextitem.datasets("toy")[0].status, changed.read_text()) == ("wrong checksum", "mine")


def test_a_failed_download_says_where_the_files_go(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("NEXTITEM_DATA", str(tmp_path / "own"))
    with pytest.raises(NextItemError, match="by hand") as raised:
        nextitem.read("tmall")
    assert "datasets/Tmall/all_train_seq.txt" in str(raised.value)
    assert str(tmp_path / "own/tmall/original/test.txt") in str(raised.value)


def test_a_name_brings_its_protocol(toy):
    model = nextitem.train(nextitem.read("toy"), "pop", progress=False)
    assert (model.training.keep_reloads, model.training.sessions) == (True, 4)
    assert nextitem.evaluate(model, "toy").cases == 3
    assert nextitem.evaluate(nextitem.train("toy", "pop", keep_reloads=False, progress=False), "toy").cases == 2
    assert nextitem.compare("toy", ["pop"], jobs=0, progress=False).ranked["pop"].cases == 3
    assert nextitem.inspect("toy").events == 10


def test_a_file_of_the_same_name_wins(toy, tmp_path):
    (tmp_path / "toy").write_text("session_id,item_id\n1,a\n1,b\n")
    assert nextitem.read("toy").ids.items.ids == ["a", "b"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nextitem.read("toy:tset"), "Did you mean 'test'"),
        (lambda: nextitem.read("toy", gap="1h"), "gap cannot apply"),
        (lambda: nextitem.datasets("tmal"), "Did you mean 'tmall'"),
    ],
)
def test_mistakes_are_named(toy, call, message):
    with pytest.raises(NextItemError, match=message):
        call()
