"""Where networks train, and on how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nextitem.core.errors import NextItemError, unknown_name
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
