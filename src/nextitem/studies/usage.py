"""What a run cost, and on which machine."""

import ctypes
import gc
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from numba.core.event import TimingListener, install_listener

_LIBRARIES = ("nextitem", "numpy", "numba", "torch", "lightgbm")
_MEGABYTE = 1e6


@contextmanager
def measured() -> Iterator[dict[str, Any]]:
    """Yields a dict that gets the block's seconds, the process's peak memory during it, and the device."""
    usage: dict[str, Any] = {}
    _reset_peaks()
    compiling = TimingListener()  # Only a model's first run ever would pay for that.
    began, used = time.perf_counter(), time.process_time()
    with install_listener("numba:compiler_lock", compiling):
        yield usage
    compiled = compiling.duration if compiling.done else 0
    usage["train_seconds"] = time.perf_counter() - began - compiled
    usage["cpu_seconds"] = max(time.process_time() - used - compiled, 0)  # which other work and pauses leave alone
    if peak := _system_fact("/proc/self/status", r"VmHWM:\s*(\d+)"):
        usage["peak_memory_mb"] = int(peak) * 1024 / _MEGABYTE
    usage["device"] = _system_fact("/proc/cpuinfo", r"model name\s*: (.+)") or f"{platform.machine()} CPU"
    if "torch" in sys.modules:
        from nextitem.neural.usage import gpu_usage

        if gpu := gpu_usage():
            usage["device"], usage["gpu_memory_mb"] = gpu[0], gpu[1] / _MEGABYTE


def versions() -> str:
    found = [f"Python {platform.python_version()}"]
    for name in filter(sys.modules.__contains__, _LIBRARIES):
        with suppress(PackageNotFoundError):  # as when the sources are run in place
            found.append(f"{name} {version(name)}")
    return ", ".join(found)


def _reset_peaks() -> None:
    """A worker is used again, so it hands back what its last run left, and Linux is told to forget that peak."""
    gc.collect()
    if "torch" in sys.modules:
        from nextitem.neural.usage import reset_gpu_usage

        reset_gpu_usage()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _system_fact(path: str, pattern: str) -> str | None:
    found = re.search(pattern, Path(path).read_text()) if Path(path).is_file() else None
    return found[1] if found else None
