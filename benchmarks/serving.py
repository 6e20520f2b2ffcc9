"""Loads a real server with Debian's wrk on loopback, replaying Diginetica's test prefixes with k = 20.

MODEL is a file that `nextitem train diginetica` wrote. Nothing else should be running on the machine.
"""

import argparse
import csv
import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from benchmarks.processes import HOME
from benchmarks.record import Result, Target

_TARGETS = {"vstan": (2500, 3), "attention": (2000, 3), "auto": (1000, 7)}  # requests a second, and p90 ms at half
_CONNECTIONS, _PREFIXES = 64, 20_000
_RULES = {"where": {"in_stock": True, "price": {"max": 80}}, "cap": {"category": 3}}


class Server:
    def __init__(self, model: Path, *flags: object) -> None:
        started, self._said = time.perf_counter(), tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        command = [sys.executable, "-m", "nextitem", "serve", model, "--port", 0, *flags]
        self.process = subprocess.Popen(list(map(str, command)), stderr=self._said)
        self.url = self.wait_for("Serving.", 1)["url"]
        ask = urllib.request.Request(
            f"{self.url}/v1/recommend", b'{"items": [1]}', {"content-type": "application/json"}
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(ask).close()
        self.first_answer_seconds = time.perf_counter() - started

    def wait_for(self, message: str, times: int) -> dict[str, Any]:
        while (
            len(lines := [line for line in Path(self._said.name).read_text().splitlines() if message in line]) < times
        ):
            if self.process.poll() is not None:
                raise SystemExit(Path(self._said.name).read_text())
            time.sleep(0.01)
        return json.loads(lines[-1])

    def load(self, requests: Path, seconds: int, rate: float = 0, connections: int = _CONNECTIONS) -> dict[str, float]:
        """As fast as it answers, or with random pauses that come to about `rate`."""
        pause = max(1000 * connections / rate - 2.5, 1) if rate else 0
        flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s", "-s", HOME / "replay.lua"]
        output = subprocess.check_output(list(map(str, ["wrk", *flags, self.url, "--", requests, pause])), text=True)
        figures = json.loads(output.splitlines()[-1])
        return {"a_second": (figures["requests"] - figures["refused"]) / figures["seconds"]} | figures

    def memory_mb(self) -> float:
        """Shared pages count once."""
        parent = psutil.Process(self.process.pid)
        return sum(each.memory_full_info().pss for each in (parent, *parent.children())) / 1e6


@contextmanager
def serving(model: Path, *flags: object) -> Iterator[Server]:
    server = Server(model, *flags)
    try:
        yield server
    finally:
        server.process.terminate()
        server.process.wait()


def write_requests(folder: Path) -> None:
    """Diginetica has no catalogue, so the rules get a made-up one: 50 categories, and nine items in ten in stock."""
    from nextitem.data.datasets.names import load_dataset

    def write(name: str, requests: Iterable[tuple[str, object]]) -> None:
        (folder / name).write_text("".join(f"{path}\t{json.dumps(body) if body else ''}\n" for path, body in requests))

    parts, draw = load_dataset("diginetica"), random.Random(0)
    events = parts.test.ids.items.decode(parts.test.sessions.items)
    sessions = [events[start:stop] for start, stop in pairwise(parts.test.sessions.offsets)]
    prefixes = draw.sample([items[:end] for items in sessions for end in range(1, len(items))], _PREFIXES)
    write("empty", [("/healthz", None)])
    write("plain", (("/v1/recommend", {"items": items, "k": 20}) for items in prefixes))
    write("rules", (("/v1/recommend", {"items": items, "k": 20, "exclude": items[:3], **_RULES}) for items in prefixes))
    clicks = [(f"s{n}", item) for n, items in enumerate(sessions[: _PREFIXES // 4]) for item in items]
    write(
        "kept",
        (
            request
            for name, item in clicks
            for request in (
                ("/v1/events", {"session_id": name, "item_id": item}),
                ("/v1/recommend", {"session_id": name}),
            )
        ),
    )
    with (folder / "catalogue.csv").open("w") as file:
        rows = [
            (i, f"c{draw.randrange(50)}", draw.randrange(100), draw.random() < 0.9) for i in parts.train.ids.items.ids
        ]
        csv.writer(file).writerows([("item_id", "category", "price", "in_stock"), *rows])


def speed(model: Path, name: str, folder: Path, seconds: int) -> Result:
    rate, p90 = _TARGETS[name]
    with serving(model) as server:
        server.load(folder / "plain", 1)
        figures: dict[str, Any] = {"first_answer_seconds": server.first_answer_seconds}
        figures["empty_endpoint"] = server.load(folder / "empty", 2)
        figures["full_load"] = server.load(folder / "plain", seconds)
        figures["half_the_target"] = server.load(folder / "plain", seconds, rate / 2)
        figures["memory_mb"] = server.memory_mb()
    with serving(model, "--catalogue", folder / "catalogue.csv", "--log-dir", folder / "log") as server:
        figures["rules_and_log"] = server.load(folder / "rules", seconds)
        figures["kept_sessions_and_log"] = server.load(folder / "kept", seconds)
    return Result(
        figures,
        [
            Target("requests a second", figures["full_load"]["a_second"], "at least", rate),
            Target("p90 ms at half the target", figures["half_the_target"]["p90_ms"], "at most", p90),
            Target("seconds to the first answer", figures["first_answer_seconds"], "at most", 3),
        ],
    )


def overload(model: Path, name: str, folder: Path, seconds: int) -> Result:
    """With the rules, because three times the plain rate is more than two cores can send and refuse."""
    with serving(model, "--catalogue", folder / "catalogue.csv") as server:
        before = server.load(folder / "rules", seconds)
        # A connection sends nothing while it waits, so it takes many, and a higher nominal rate, to offer this much.
        flooded = server.load(folder / "rules", seconds, 6 * before["a_second"], connections=4000)
        after = server.load(folder / "rules", seconds)
    offered = flooded["requests"] / flooded["seconds"] / before["a_second"]
    return Result(
        {"before": before, "flooded": flooded, "after": after},
        [
            Target("times the capacity offered", offered, "at least", 3),
            Target("requests shed", flooded["refused"], "at least", 1),
            Target("requests refused or lost afterwards", after["refused"] + after["lost"], "at most", 0),
        ],
    )


def reloads(model: Path, name: str, folder: Path, seconds: int) -> Result:
    runs = []
    with serving(shutil.copy(model, folder / "live.nxt")) as server, ThreadPoolExecutor(1) as pool:

        def replace_often() -> list[float]:
            memory = []
            for number in range(1, 21):
                shutil.copy(model, folder / "live.nxt")
                server.wait_for("Reloaded.", number)
                memory.append(server.memory_mb())
            return memory

        replacing = pool.submit(replace_often)
        while not replacing.done():
            runs.append(server.load(folder / "plain", seconds, _TARGETS[name][0] / 2))
    failed = sum(run["refused"] + run["lost"] for run in runs)
    figures = {"requests": sum(run["requests"] for run in runs), "memory_mb": replacing.result()}
    return Result(figures, [Target("requests refused or lost in 20 reloads", failed, "at most", 0)])


def memory(model: Path, name: str, folder: Path, seconds: int) -> Result:
    sizes, requests = [], 0
    with serving(model, "--catalogue", folder / "catalogue.csv", "--log-dir", folder / "log") as server:
        for _ in range(10):
            requests += sum(server.load(folder / kind, 20, 400, 8)["requests"] for kind in ("plain", "rules", "kept"))
            # The share of a library's pages that counts as ours changes with whatever else is running.
            parent = psutil.Process(server.process.pid)
            sizes.append(sum(each.memory_info().rss for each in (parent, *parent.children())) / 1e6)
    figures = {"requests": requests, "resident_mb_each_minute": sizes}
    return Result(figures, [Target("growth after the first minute, %", 100 * (sizes[-1] / sizes[0] - 1), "at most", 2)])


def main() -> None:
    jobs = {job.__name__: job for job in (speed, overload, reloads, memory)}
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("name", choices=_TARGETS)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--seconds", type=int, default=5, help="of each run of wrk")
    parser.add_argument("--out", type=Path, default=HOME / "results", metavar="DIR")
    options = parser.parse_args()
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (min(2**14, most := resource.getrlimit(resource.RLIMIT_NOFILE)[1]), most)
    )
    with tempfile.TemporaryDirectory() as folder:
        write_requests(Path(folder))
        result = jobs[options.job](options.model, options.name, Path(folder), options.seconds)
    command = f"python -m benchmarks.serving {options.job} {options.name} MODEL --seconds {options.seconds}"
    result.save(f"serving-{options.job}-{options.name}", options.out, command)
    print(json.dumps(result.figures), *result.targets, sep="\n")


if __name__ == "__main__":
    main()
