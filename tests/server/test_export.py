import sys
from dataclasses import replace

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest

import nextitem


def test_similar_items_are_those_of_a_one_item_session(cli, model, model_file, tmp_path):
    assert cli("export", model_file, "--out", tmp_path / "out", "-k", 5, "--where", '{"in_stock": true}').status == 0
    pairs = pq.read_table(tmp_path / "out" / "similar.parquet").to_pylist()
    assert len(pairs) == 5 * len(model.ids.items)
    for item in model.ids.items.ids[::40]:
        expected = model.recommend(item, 5, exclude_seen=True, where={"in_stock": True}).items
        found = [(row["similar_id"], row["score"], row["rank"]) for row in pairs if row["item_id"] == item]
        assert found == [each[:3] for each in expected]
    refused = cli("export", model_file, "--out", tmp_path / "none", "--onnx")
    assert (refused.status, "no ONNX form" in refused.err, (tmp_path / "none").exists()) == (2, True, False)


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="ONNX Runtime has no build for this Python")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("attention", {}),
        ("attention", {"target": "cart"}),
        ("gru4rec", {}),
        ("gru4rec", {"hidden": 24, "scale": 0, "keep_reloads": True}),
    ],
)
def test_onnx_ranks_as_the_library_does(events, tmp_path, monkeypatch, name, options):
    import onnxruntime

    if not options:
        monkeypatch.setattr("nextitem.neural.table._LEAST_ROUNDED_CELLS", 0)  # as for a large catalogue
    model = nextitem.train(events[:3000], name, epochs=1, max_length=10, progress=False, **options)
    model = replace(model, ranker=replace(model.ranker, offered=np.arange(len(model.ids.items)) % 9 > 0))
    nextitem.export(model, tmp_path, onnx=True)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    runtime, items = onnxruntime.InferenceSession(tmp_path / "model.onnx"), pq.read_table(tmp_path / "items.parquet")
    assert np.array_equal(items["vector"].to_pylist(), model.ranker.scorer.item_vectors)
    names, kinds = (
        items["item_id"].to_pylist(),
        pq.read_table(tmp_path / "event_types.parquet")["event_type"].to_pylist(),
    )
    random = np.random.default_rng(1)
    for length in range(1, 40):
        session = np.append(
            random.choice([-1, *random.integers(len(names), size=5)], length), [3, -1][: 1 + length % 2]
        )
        types = random.integers(-1, len(kinds), len(session))
        inputs = {"items": session, "event_types": types}
        [scores] = runtime.run(None, {each.name: inputs[each.name] for each in runtime.get_inputs()})
        spelled = [[*names, "unknown"][item] for item in session], [[*kinds, None][kind] for kind in types]
        expected = model.recommend(spelled[0], event_types=spelled[1]).items
        assert np.allclose(-np.sort(-scores)[:20], [item.score for item in expected], atol=1e-4)
        assert np.allclose([scores[names.index(item.item_id)] for item in expected], -np.sort(-scores)[:20], atol=1e-4)
