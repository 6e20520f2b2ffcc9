"""What the rows of one run share: a scratch folder, the exported data and the machine's limit."""

import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.processes import Finished, ask, peer_python, run


@dataclass(frozen=True)
class Bench:
    folder: Path

    def ours(self, job: str, **arguments: Any) -> dict[str, Any]:
        return ask(sys.executable, "ours", job, arguments, self.folder)

    def dtc(self, job: str, **arguments: Any) -> dict[str, Any]:
        return ask(sys.executable, "dtc_jobs", job, arguments, self.folder)

    def peer(self, peer: str, job: str, **arguments: Any) -> dict[str, Any]:
        figures = ask(
            peer_python(peer), f"peers.time_{peer}", job, arguments | {"events": self.files["events"]}, self.folder
        )
        return figures | {"settings": arguments["settings"]}

    def command(self, *arguments: str) -> Finished:
        return run([sys.executable, "-m", "nextitem", *arguments], self.folder)

    def model_file(self, model: str) -> str:
        path = self.folder / f"{model}.nxt"
        if not path.exists():
            self.ours("save_model", model=model, path=str(path))
        return str(path)

    @cached_property
    def files(self) -> dict[str, str]:
        files = {"events": str(self.folder / "events.csv"), "requests": str(self.folder / "requests.json")}
        self.ours("export", **files)
        return files

    @cached_property
    def float32_gflops(self) -> float:
        return self.ours("limit")["gflops"]
