"""Large logs and catalogues, on simulated shops. Nothing else should be running on the machine.

DIR keeps the logs and models, which later jobs and later calls use again. The largest needs about 12 GB there.
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.processes import HOME, ask, run
from benchmarks.record import Result, Target

_SHOPS = {"1m": (10**6, 10**4), "10m": (10**7, 10**5), "100m": (10**8, 10**6)}  # events and items


def _job(folder: Path, job: str, **arguments: Any) -> dict[str, Any]:
    return ask(sys.executable, "scale_jobs", job, arguments, folder)


def _command(folder: Path, *arguments: str, launcher: tuple[str, ...] = ()) -> dict[str, Any]:
    output, seconds, peak = run([sys.executable, *launcher, "-m", "nextitem", *arguments, "--json"], folder)
    return {"seconds": seconds, "peak_mb": peak, "answer": json.loads(output)}


def _once(path: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def _written(folder: Path, shop: str) -> dict[str, Any]:
    events, items = _SHOPS[shop]
    return _once(folder / f"{shop}.json", lambda: _job(folder, "write_shop", name=shop, events=events, items=items))


def _trained(folder: Path, shop: str, model: str) -> dict[str, Any]:
    """`train` with no options but the model, and then `evaluate` on the two days after its log."""

    def measure() -> dict[str, Any]:
        trained = _command(folder, "train", f"{shop}.parquet", "--model", model, "--out", f"{shop}-{model}.nxt")
        later, training = (
            _command(folder, "evaluate", f"{shop}-{model}.nxt", f"{shop}-later.parquet"),
            trained["answer"],
        )
        return {name: training[name] for name in ("events", "items", "notes")} | {
            "seconds": trained["seconds"],
            "peak_mb": trained["peak_mb"],
            "file_mb": (folder / f"{shop}-{model}.nxt").stat().st_size / 1e6,
            "evaluate_seconds": later["seconds"],
            "later": {name: later["answer"][name] for name in ("cases", "metrics", "intervals", "approximate")},
        }

    _written(folder, shop)
    return _once(folder / f"{shop}-{model}.json", measure)


def write(folder: Path) -> Result:
    return Result({shop: _written(folder, shop) for shop in _SHOPS})


def growth(folder: Path) -> Result:
    small, large = (_trained(folder, shop, "auto") for shop in ("1m", "10m"))
    return Result(
        {"1m": small, "10m": large},
        [
            Target("times the time at ten times the size", large["seconds"] / small["seconds"], "at most", 12),
            Target("peak MB", large["peak_mb"], "at most", 6000),
        ],
    )


def largest(folder: Path) -> Result:
    ours, counts = (_trained(folder, "100m", model) for model in ("auto", "covisit"))
    lead = 100 * (ours["later"]["metrics"]["hr@20"] - counts["later"]["metrics"]["hr@20"])
    return Result(
        {"auto": ours, "covisit": counts},
        [
            Target("minutes", ours["seconds"] / 60, "at most", 90),
            Target("peak MB", ours["peak_mb"], "at most", 16_000),
            Target("points of HR@20 over covisit", lead, "at least", 0),
        ],
    )


def answers(folder: Path) -> Result:
    _trained(folder, "100m", "auto")
    figures = _job(folder, "answers", path="100m-auto.nxt", log="100m-later.parquet")
    return Result(
        figures,
        [
            Target("p90 ms of one call", figures["p90_ms"], "at most", 5),
            Target("share of the exact top 20", figures["recall"], "at least", 0.98),
        ],
    )


def indexes(folder: Path) -> Result:
    """Needs `pip install usearch`."""
    _trained(folder, "100m", "auto")
    return Result(_job(folder, "indexes", path="100m-auto.nxt", log="100m-later.parquet"))


def mapped(folder: Path) -> Result:
    _written(folder, "100m")
    return Result({"as if memory were short": _job(folder, "read_mapped", log="100m.parquet")})


def step(folder: Path) -> Result:
    figures = _job(folder, "steps", catalogues=[40_000, 1_000_000])
    ratio = figures["1000000"] / figures["40000"]
    return Result({"step_ms": figures}, [Target("times the time at a million items", ratio, "at most", 2)])


def processes(folder: Path) -> Result:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    loopback = ("--master-addr=127.0.0.1", "--local-addr=127.0.0.1")
    launchers = {"one": (), "two": ("-m", "torch.distributed.run", "--nproc-per-node=2", *loopback)}
    figures = {}
    for name, launcher in launchers.items():
        seconds = _command(folder, "train", "tmall", "--model", "attention", "--out", "t.nxt", launcher=launcher)[
            "seconds"
        ]
        test = _command(folder, "evaluate", "t.nxt", "tmall")["answer"]
        figures[name] = {"seconds": seconds, "metrics": test["metrics"], "intervals": test["intervals"]}
    (low, high), found = figures["one"]["intervals"]["ndcg@20"], figures["two"]["metrics"]["ndcg@20"]
    return Result(
        figures, [Target("NDCG@20 of two", found, "at least", low), Target("the same", found, "at most", high)]
    )


def shell(folder: Path) -> Result:
    """A process that only imports the libraries takes turns with the command."""
    _trained(folder, "1m", "auto")
    libraries = [sys.executable, "-c", "import numba, numpy, pydantic, safetensors.numpy, scipy.sparse, torch, typer"]
    command = [sys.executable, "-m", "nextitem", "recommend", "1m-auto.nxt", "sku-1", "sku-7"]
    turns = [[run(each, folder).seconds for each in (libraries, command)] for _ in range(6)]
    imports, whole = (statistics.median(times[1:]) for times in zip(*turns, strict=True))
    target = Target("seconds beyond the imports", whole - imports, "at most", 0.7)
    return Result({"imports_seconds": imports, "command_seconds": whole}, [target])


def main() -> None:
    jobs = {job.__name__: job for job in (write, growth, largest, answers, indexes, mapped, step, processes, shell)}
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--out", type=Path, default=HOME / "results", metavar="DIR")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.jobs:
        result = jobs[name](options.folder.resolve())
        if name != "write":
            result.save(f"scale-{name}", options.out, f"python -m benchmarks.scale DIR {name}")
        print(name, *result.targets or [json.dumps(result.figures)], sep="\n    ", flush=True)


if __name__ == "__main__":
    main()
