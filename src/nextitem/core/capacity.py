"""How much memory and disk there is, and what a job needs of them."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Need(NamedTuple):
    """In bytes. They err on the low side, so that no job is refused that would have fitted."""

    memory: int = 0  # while fitting, beside the log
    file: int = 0  # in the model file


def memory_left() -> int:
    """The machine's memory or its container's, less what this process holds of its own."""
    import psutil

    total, held = psutil.virtual_memory().total, psutil.Process().memory_info()
    with suppress(OSError, ValueError):  # outside a container, or in one that has no limit
        total = min(total, int(_CONTAINER_LIMIT.read_text()))
    return total - held.rss + getattr(held, "shared", 0)


def disk_left(folder: str | os.PathLike[str]) -> int:
    return shutil.disk_usage(folder).free


def spelled(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
