import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import nextitem
from nextitem import NextItemError, model_file
from nextitem.core.scorer import State


def test_a_new_process_gives_the_same_answer_without_the_log(shop, tmp_path):
    shutil.copy(shop / "clicks.csv", tmp_path)
    model = nextitem.train(tmp_path / "clicks.csv", "vstan", progress=False)
    (tmp_path / "clicks.csv").unlink()
    model.save(tmp_path / "m.nxt")
    session = model.ids.items.ids[:2]
    command = [sys.executable, "-m", "nextitem", "recommend", tmp_path / "m.nxt", *session, "--json"]
    assert json.loads(subprocess.check_output(command)) == model.recommend(session).to_dict()


def test_nested_states_come_back_as_maps_of_a_plain_safetensors_file(tmp_path):
    inner = State({"β": None}, {"flags": np.array([True, False]), "none": np.empty((0, 3), np.int32)})
    model_file.write_state(State({"a": [1]}, {"x": np.arange(6.0).reshape(2, 3).T}, {"inner": inner}), tmp_path / "m")
    state = model_file.read_state(tmp_path / "m")
    assert (state.values, state.parts["inner"].values) == ({"a": [1]}, {"β": None})
    assert state.arrays["x"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert not state.arrays["x"].flags.owndata
    assert state.parts["inner"].arrays["none"].shape == (0, 3)
    with safe_open(tmp_path / "m", "numpy") as file:
        assert file.get_tensor("inner/flags").tolist() == [True, False]


def test_a_file_cut_short_or_changed_anywhere_is_refused(shop, tmp_path):
    whole = (shop / "shop.nxt").read_bytes()
    places = [*range(0, 12), *np.random.default_rng(0).integers(4000, size=60), len(whole) // 2, len(whole) - 1]
    for place in places:
        for content in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            (tmp_path / "m.nxt").write_bytes(content)
            with pytest.raises(NextItemError, match="damaged"):
                nextitem.load(tmp_path / "m.nxt")


def test_a_file_from_a_newer_release_says_so(shop, tmp_path, monkeypatch):
    model = nextitem.load(shop / "shop.nxt")
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        model.save(tmp_path / "m.nxt")
    with pytest.raises(NextItemError, match="newer release"):
        nextitem.load(tmp_path / "m.nxt")


@pytest.mark.parametrize(("name", "words"), [("clicks.csv", "not a nextitem model"), ("gone.nxt", "No such file")])
def test_another_file_gets_status_2(cli, shop, name, words):
    outcome = cli("recommend", shop / name, "a")
    assert outcome.status == 2
    assert words in outcome.err


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_a_file_of_each_format_still_gives_its_answer_and_can_be_updated(name):
    """An `auto` with every source, and an `attention` with an index. Never make them again: users keep such files."""
    saved = Path(__file__).parent / "saved"
    expected = json.loads((saved / f"{name}.json").read_text())
    model = nextitem.load(saved / f"{name}.model")
    answer = model.recommend(**expected["request"])
    assert {item.item_id: item.score for item in answer.items} == pytest.approx(expected["scores"], abs=0.01)
    assert nextitem.update(model, nextitem.simulate(30, 40, seed=9), force=True, progress=False).new_events
