"""Where networks train, and on how many threads."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from nextitem.core.capacity import memory_left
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
    """The bytes that training can count on."""
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else memory_left()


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
    if device.type == "cuda" and device.index is None and run.team.size > 1:
        torch.cuda.set_device(device := choose_device(f"cuda:{run.team.local_rank}"))
    with limited_threads(), torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_torch(run.seed, device)
        yield device


def seed_torch(seed: int, device: torch.device) -> None:
    """Unlike `torch.manual_seed`, it leaves other devices alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def keep_freed_memory() -> None:
    """Stops glibc from handing each step's tensors back to the system, only to fault them in again in the next.

    That costs a fifth of a step. The setting lasts for the process, and holds back at most 256 MB.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)
