"""Times every model through the library, the shell and HTTP, and every command, on two logs that are hard on them.

The second log is ten times the first. Both are simulated, with a few sessions of 150 events and one item that has a
fifth of all events. Networks train for one epoch. Start-up counts everywhere, and compiling has rows of its own.
"""

import argparse
import http.client
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.processes import HOME, ask, run
from benchmarks.record import Result
from benchmarks.serving import serving
from benchmarks.timing import latency

_SESSIONS = {"small": 1500, "large": 15_000}
_QUICK = ("--set", "epochs=1")


def _shell(folder: Path, *arguments: str) -> float:
    return run([sys.executable, "-m", "nextitem", *arguments], folder).seconds


def model_row(folder: Path, model: str) -> dict[str, Any]:
    row = ask(sys.executable, "sweep_jobs", "library", {"model": model, "sizes": list(_SESSIONS)}, folder)
    for size, figures in row.items():
        requests = json.loads((folder / f"{size}.json").read_text())
        figures["shell_seconds"] = _shell(folder, "recommend", f"{size}-{model}.nxt", *requests[0]["items"])
        with serving(folder / f"{size}-{model}.nxt", "--workers", 1) as server:
            connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

            def post(request: dict[str, Any], connection: http.client.HTTPConnection = connection) -> None:
                connection.request("POST", "/v1/recommend", json.dumps(request), {"content-type": "application/json"})
                if (reply := connection.getresponse()).status != 200:
                    raise SystemExit(reply.read())
                reply.read()

            figures |= {
                "http_start_seconds": server.first_answer_seconds,
                "http_ms": latency(post, requests)["median_ms"],
            }
    return row


def _commands(size: str) -> Iterator[tuple[str, ...]]:
    log, later, model = f"{size}.csv", f"{size}-later.csv", f"{size}.nxt"
    yield "simulate", "simulated.csv", "--sessions", str(_SESSIONS[size])
    yield "inspect", log
    yield "train", log, "--out", model, *_QUICK
    yield "evaluate", model, later
    yield "recommend", model, "--sessions", later, "--out", "answers.csv"
    yield "export", model, "--out", f"{size}-export"
    yield "update", model, later, "--force"
    yield "forget", model, "u1"
    yield "rollback", model
    yield "compare", log, "--models", "pop,covisit,vstan", "--out", f"{size}-compare"
    yield "tune", log, "--model", "vstan", "--trials", "5", "--out", f"{size}.toml"


def commands_row(folder: Path) -> dict[str, Any]:
    row = {size: {command[0]: _shell(folder, *command) for command in _commands(size)} for size in _SESSIONS}
    return row | {"without a log": {name: _shell(folder, name) for name in ("--help", "models", "datasets")}}


def compiling_row(folder: Path) -> dict[str, float]:
    """The first commands after an install. They share a cache, so each pays only for the kernels that it adds."""
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
    row = {
        name: _shell(folder, "train", "small.csv", "--model", name, "--out", "cold.nxt") for name in ("pop", "vstan")
    }
    row["auto"] = _shell(folder, "train", "large.csv", "--out", "cold.nxt", *_QUICK)
    row["recommend"] = _shell(folder, "recommend", "cold.nxt", "sku-1")
    del os.environ["NUMBA_CACHE_DIR"]
    return row


def main() -> None:
    from nextitem.registry import model_names

    rows = {"commands": commands_row, "compiling": compiling_row}
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*model_names(), *rows], help="the other rows stay as saved")
    parser.add_argument("--out", type=Path, default=HOME / "results", metavar="DIR")
    options = parser.parse_args()
    saved = options.out / "sweep.json"
    figures = json.loads(saved.read_text())["figures"] if saved.exists() else {}
    with tempfile.TemporaryDirectory() as name:
        ask(sys.executable, "sweep_jobs", "write_logs", {"sessions": _SESSIONS}, folder := Path(name))
        for row in options.only or [*model_names(), *rows]:
            figures[row] = rows[row](folder) if row in rows else model_row(folder, row)
            print(row, json.dumps(figures[row], default=float), flush=True)
            Result(figures).save("sweep", options.out, "python -m benchmarks.sweep")


if __name__ == "__main__":
    main()
