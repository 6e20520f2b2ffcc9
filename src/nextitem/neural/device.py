"""Where networks train, and on how many threads."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
import torch

from nextitem.core.errors import NextItemError, unknown_name
from nextitem.core.scorer import Run
from nextitem.core.threads import thread_limit


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (number or "0").isdigit()):
        raise unknown_name("device", name, ["auto", "cpu", "cuda"])
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise NextItemError(f"There is no GPU {name!r} that torch can use. Leave the device at auto, or choose cpu.")
    return torch.device(name)


def memory_of(device: torch.device) -> int:
    """In bytes, whether free or not."""
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total


def to_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Shares the memory on a CPU. The copy to a GPU goes through pinned memory, so that neither side waits."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


@contextmanager
def limited_threads() -> Iterator[None]:
    """Holds torch to the user's thread limit, and restores its own afterwards."""
    limit, previous = thread_limit(), torch.get_num_threads()
    if limit is None or limit == previous:
        yield
        return
    torch.set_num_threads(limit)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


@contextmanager
def seeded(run: Run) -> Iterator[torch.device]:
    """Seeds torch for one fit, and leaves the caller's own random state as it was."""
    device = choose_device(run.device)
    with limited_threads(), torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(run.seed)
        yield device


def keep_freed_memory() -> None:
    """Stops glibc from handing each step's tensors back to the system, only to fault them in again in the next.

    That costs a fifth of a step. The setting lasts for the process, and holds back at most 256 MB.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)
