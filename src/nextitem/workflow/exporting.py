"""`export`: a model as tables and an ONNX graph, for systems that do not run nextitem."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path
from nextitem.core.sessions import Sessions
from nextitem.core.tables import write_table
from nextitem.core.vocabulary import UNKNOWN
from nextitem.recommender import Recommender, checked_k

_AS_ONNX = ("attention", "gru4rec")


@dataclass(frozen=True, repr=False)
class Exported:
    files: dict[str, str]  # what each path holds

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        return "\n".join(f"Wrote {path}: {contents}." for path, contents in self.files.items())


def export(
    model: Recommender, folder: str | os.PathLike[str], k: int = 20, *, onnx: bool = False, **rules: Any
) -> Exported:
    """Writes items.parquet, similar.parquet with `k` items for each under the `rules`, and on request model.onnx."""
    folder, similar = Path(folder), _similar(model, checked_k(k), rules)
    graph = _graph(model) if onnx else None
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NextItemError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from None
    items = _items(model)
    write_table(items.to_reader(), folder / "items.parquet")
    vectors = (
        "with vectors" if "vector" in items.column_names else f"without vectors, which {model.training.model} lacks"
    )
    files = {"items.parquet": f"{len(items):,} items, {vectors}"}
    files["similar.parquet"] = f"{write_table(similar, folder / 'similar.parquet'):,} pairs of items"
    if graph is not None:
        with atomic_path(folder / "model.onnx") as path:
            path.write_bytes(graph)
        files["model.onnx"] = "the network, for the indices of items.parquet"
        if types := model.ids.event_types.ids:
            table = pa.table({"index": np.arange(len(types)), "event_type": types})
            write_table(table.to_reader(), folder / "event_types.parquet")
            files["event_types.parquet"] = f"the indices of {len(types):,} event types"
    elif (folder / "model.onnx").exists():
        files["items.parquet"] += ". The model.onnx beside it is from an earlier export, and may not fit it"
    return Exported({str(folder / name): contents for name, contents in files.items()})


def _items(model: Recommender) -> pa.Table:
    count, vectors = len(model.ids.items), model.ranker.scorer.item_vectors
    table = pa.table({"index": np.arange(count), "item_id": pa.array(model.ids.items.ids, pa.string())})
    if vectors is None:
        return table
    bounds = np.arange(count + 1).clip(max=len(vectors)) * vectors.shape[1]  # an item with no events has none
    lists = pa.LargeListArray.from_arrays(bounds, vectors.ravel(), mask=pa.array(np.diff(bounds) == 0))
    return table.append_column("vector", lists)


def _similar(model: Recommender, k: int, rules: dict[str, Any]) -> pa.RecordBatchReader:
    """What follows a session of each item alone, as /v1/similar gives it."""
    count, names, compiled = len(model.ids.items), pa.array(model.ids.items.ids, pa.string()), model.rules(True, rules)
    alone = Sessions(np.arange(count + 1), np.arange(count, dtype=np.int32), np.full(count, UNKNOWN, np.int32))
    columns = {"item_id": pa.string(), "similar_id": pa.string(), "score": pa.float32(), "rank": pa.int64()}
    schema = pa.schema(columns)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch, answers in model.ranker.rank_in_batches(alone.whole(), k, compiled):
            rows, places = np.nonzero(answers.items != UNKNOWN)
            pairs = names.take(batch.start + rows), names.take(answers.items[rows, places])
            yield pa.record_batch([*pairs, answers.scores[rows, places], places + 1], schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _graph(model: Recommender) -> bytes:
    if model.training.model not in _AS_ONNX:
        raise NextItemError(f"{model.training.model} has no ONNX form. Train {' or '.join(_AS_ONNX)}, which have.")
    try:
        from nextitem.neural.onnx_export import to_onnx
    except ModuleNotFoundError as error:
        raise NextItemError(f"ONNX export needs {error.name}. Run `pip install '.[onnx]'`.") from None
    return to_onnx(model.ranker)
