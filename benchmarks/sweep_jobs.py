"""The measurements of `sweep` that need a process of their own."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

import nextitem
from benchmarks.timing import answer, latency, seconds_of
from nextitem.core.sessions import Cases
from nextitem.registry import scorer_class

_HOT_SHARE, _JOINED_EVERY, _JOINED = 0.2, 500, 29
_REQUESTS, _LATER_SHARE = 110, 0.1


def write_logs(sessions: dict[str, int]) -> dict[str, Any]:
    """Writes each size's log, its later tenth, and requests from that."""
    for size, count in sessions.items():
        events, random = nextitem.simulate(count, items=count // 3, seed=23), np.random.default_rng(23)
        numbers = compute.utf8_slice_codeunits(events["session_id"], 1).cast(pa.int64()).to_numpy()
        joined = numbers % _JOINED_EVERY < _JOINED
        columns = {
            "session_id": np.where(joined, numbers - numbers % _JOINED_EVERY, numbers),
            "user_id": compute.if_else(joined, "u2", events["user_id"]),
            "item_id": compute.if_else(random.random(len(events)) < _HOT_SHARE, "sku-1", events["item_id"]),
        }
        events, cut = pa.table(columns | {"timestamp": events["timestamp"]}), int(len(events) * (1 - _LATER_SHARE))
        csv.write_csv(events[:cut], f"{size}.csv")
        csv.write_csv(events[cut:], f"{size}-later.csv")
        later = nextitem.read(events[cut:])
        prefixes, users = Cases.of(later.sessions, False).sample(_REQUESTS).prefixes, [*later.ids.users.ids, None]
        requests = [
            {"items": later.ids.items.decode(later.sessions.items[start:end]), "user": users[later.sessions.users[row]]}
            for row, start, end in zip(prefixes.rows, prefixes.starts, prefixes.ends, strict=True)
        ]
        Path(f"{size}.json").write_text(json.dumps(requests))
    return {}


def library(model: str, sizes: list[str]) -> dict[str, Any]:
    """A first training, on a tenth of the small log, pays for imports and for loading kernels."""
    settings = {"epochs": 1} if "epochs" in scorer_class(model).Config.model_fields else {}
    logs, row = {size: nextitem.read(f"{size}.csv") for size in sizes}, {}
    nextitem.train(nextitem.split(logs[sizes[0]], share=0.9)[0], model, progress=False, **settings)
    for size, log in logs.items():
        started = time.perf_counter()
        trained = nextitem.train(log, model, progress=False, **settings)
        row[size] = {"train_seconds": time.perf_counter() - started}
        trained.save(f"{size}-{model}.nxt")
        requests, later = json.loads(Path(f"{size}.json").read_text()), nextitem.read(f"{size}-later.csv")
        row[size]["call_ms"] = latency(lambda request, at=trained: at.recommend(**request), requests)["median_ms"]
        row[size]["evaluate_seconds"] = seconds_of(nextitem.evaluate, trained, later)
    return row


if __name__ == "__main__":
    answer(write_logs, library)
