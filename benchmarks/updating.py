"""Compares `update` on the newest 5% of a log's events with `train` on all of them.

The newest tenth of LOG is set aside to score both. Times are the processor's, and leave out imports and reading.
"""

import argparse
import time
from pathlib import Path

import nextitem
from benchmarks.processes import HOME
from benchmarks.record import Result, Target


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.updating", description=__doc__)
    parser.add_argument("log", metavar="LOG", help="a file, or a dataset's name")
    parser.add_argument("model", metavar="NAME")
    parser.add_argument("--out", type=Path, default=HOME / "results", metavar="DIR")
    options = parser.parse_args()
    learned, test, _ = nextitem.split(options.log, share=0.1)
    older, newer, _ = nextitem.split(learned, share=0.05)

    models = {"stale": nextitem.train(older, options.model, threads=1, progress=False)}
    started = time.process_time()
    models["updated"] = nextitem.update(models["stale"], newer, threads=1, progress=False).model
    between = time.process_time()
    models["trained"] = nextitem.train(learned, options.model, threads=1, progress=False)
    seconds = {"update": between - started, "train": time.process_time() - between}

    results = {name: nextitem.evaluate(model, test) for name, model in models.items()}
    hit_rates = {name: result.metrics["hr@20"] for name, result in results.items()}
    figures = {"events": len(learned.sessions.items), "cases": results["trained"].cases, "cpu_seconds": seconds}
    targets = [
        Target("update's share of train's time", seconds["update"] / seconds["train"], "at most", 0.2),
        Target("update's share of train's HR@20", hit_rates["updated"] / hit_rates["trained"], "at least", 0.98),
    ]
    name = Path(options.log).name
    command = f"python -m benchmarks.updating {name} {options.model}"
    Result(figures | {"hr@20": hit_rates}, targets).save(
        f"update-{options.model}-{Path(name).stem}", options.out, command
    )
    print(figures, hit_rates, *targets, sep="\n")


if __name__ == "__main__":
    main()
