"""Running measurements in other processes, and the peers' in environments of their own."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

HOME = Path(__file__).resolve().parent
_PEERS_PYTHON = "python3.11"  # Both peers need NumPy 1, and RecBole a Ray that has no later build.
_RSS_UNITS_A_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024


class BenchmarkError(Exception):
    """One row failed. The others still run."""


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_mb: float


def own_peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNITS_A_MB


def run(command: list[str | Path], folder: Path) -> Finished:
    """A child's peak memory starts at its parent's, so the calling process must stay small."""
    environment = os.environ | {"PYTHONPATH": str(HOME.parent), "CUDA_VISIBLE_DEVICES": ""}
    if data := environment.get("NEXTITEM_DATA"):
        environment["NEXTITEM_DATA"] = str(Path(data).expanduser().resolve())
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        started = perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=messages, cwd=folder, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = perf_counter() - started, os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        if process.returncode:
            raise BenchmarkError(f"A process ended with status {process.returncode}:\n{messages.read()[-3000:]}")
        return Finished(output.read(), seconds, usage.ru_maxrss / _RSS_UNITS_A_MB)


def ask(python: str | Path, module: str, job: str, arguments: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The figures of one job of a module that ends in `timing.answer`."""
    finished = run([python, "-m", f"benchmarks.{module}", job, json.dumps(arguments)], folder)
    return json.loads(finished.output.splitlines()[-1])


def peer_python(peer: str) -> Path:
    """The interpreter of a peer's environment, which is installed on first use and when its requirements change."""
    home, requirements = HOME / ".peers" / peer, HOME / "peers" / f"{peer}.txt"
    python, installed = home / "bin" / "python", home / "installed.txt"
    if installed.exists() and installed.read_text() == requirements.read_text():
        return python
    print(f"Installing {peer}", file=sys.stderr)
    if not python.exists():
        if not shutil.which(_PEERS_PYTHON):
            raise BenchmarkError(f"{peer} needs {_PEERS_PYTHON}, which is not on the PATH.")
        subprocess.run([_PEERS_PYTHON, "-m", "venv", home], check=True)
    if subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", requirements]).returncode:
        raise BenchmarkError(
            f"pip could not install {peer}. If it found no CPU build of torch, set PIP_EXTRA_INDEX_URL to the index "
            "that PyTorch's installation guide gives for CPUs."
        )
    installed.write_text(requirements.read_text())
    return python
