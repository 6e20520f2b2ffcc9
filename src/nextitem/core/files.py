"""Atomic writes, and taking turns at a file."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nextitem.core.errors import NextItemError


def check_writable(path: str | os.PathLike[str], inputs: Iterable[str | None] = ()) -> None:
    """Refuses a bad destination before hours are spent on what is to go there."""
    path = Path(path)
    if path.exists() and any(source and os.path.exists(source) and path.samefile(source) for source in inputs):
        raise NextItemError(f"Cannot write {path}: it is also an input, and would be lost. Give another name.")
    if path.is_dir():
        raise NextItemError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise NextItemError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise NextItemError(f"Cannot write {path}: you may not write to {path.parent}. Choose another folder.")


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` only when the block ends well and its bytes are on disk."""
    check_writable(path)
    destination = Path(path).resolve()
    temporary = destination.with_name(f".{uuid.uuid4().hex[:8]}.{destination.name}")
    try:
        temporary.touch()
        # A library may replace the temporary file with a private one of its own.
        mode = (destination if destination.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        temporary.replace(destination)
    except OSError as error:
        raise NextItemError(f"Cannot write {path}: {error.strerror or error}. Any earlier file is intact.") from error
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(path: str, flags: int) -> Iterator[tuple[int, int]]:
    """The descriptor and size of the file now at `path`, which whoever held the lock before may have replaced."""
    import fcntl  # which Windows lacks

    while True:
        descriptor = os.open(path, flags, 0o660)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.samestat(facts := os.fstat(descriptor), os.stat(path)):
                yield descriptor, facts.st_size
                return
        finally:
            os.close(descriptor)
