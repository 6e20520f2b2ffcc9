"""A row's result: its figures, its targets, and the machine and versions that they hold for."""

import json
import os
import platform
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Literal

from benchmarks.processes import HOME

_PACKAGES = {"nextitem", "recbole", "rectools", "torch", "numpy", "numba", "scipy", "duckdb", "pytorch-lightning"}


@dataclass(frozen=True)
class Target:
    what: str
    measured: float
    must_be: Literal["at least", "at most"]
    bound: float

    @property
    def met(self) -> bool:
        return self.measured >= self.bound if self.must_be == "at least" else self.measured <= self.bound

    def __str__(self) -> str:
        verdict = "met" if self.met else "MISSED"
        return f"{self.what}: {_rounded(self.measured):,g} ({self.must_be} {self.bound:,g}: {verdict})"


@dataclass(frozen=True)
class Result:
    figures: dict[str, Any]
    targets: list[Target] = field(default_factory=list)
    peers: Iterable[str] = ()

    def save(self, row: str, folder: Path, command: str | None = None) -> None:
        versions = {peer: _versions(map(str, HOME.glob(f".peers/{peer}/lib/*/site-packages"))) for peer in self.peers}
        record = {
            "command": command or f"python -m benchmarks --only {row}",
            "targets": [asdict(target) | {"met": target.met} for target in self.targets],
            "figures": self.figures,
            "machine": _machine(),
            "versions": {"nextitem": _versions(None)} | versions,
        }
        folder.mkdir(parents=True, exist_ok=True)
        text = json.dumps(json.loads(json.dumps(record), parse_float=lambda text: _rounded(float(text))), indent=1)
        (folder / f"{row}.json").write_text(text + "\n")


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _versions(path: Iterable[str] | None) -> dict[str, str]:
    found = distributions() if path is None else distributions(path=list(path))
    return dict(sorted((each.name, each.version) for each in found if each.name.lower() in _PACKAGES))


def _machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    cpu = dict(re.findall(r"(.+?)\s*: (.*)", cpuinfo.read_text())) if cpuinfo.exists() else {}
    return {
        "cpu": cpu.get("model name", platform.processor()),
        "cpu_family": cpu.get("cpu family"),
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
