"""Checkpoints as files in a folder, one for each network of a model."""

import os
import time
from contextlib import suppress
from pathlib import Path

from nextitem.core.checkpoints import Checkpoints
from nextitem.core.errors import NextItemError
from nextitem.core.progress import Progress
from nextitem.core.scorer import State
from nextitem.model_file import read_state, write_state

_LEAST_SECONDS = 10.0
_WORK_A_SAVE = 40  # times as long as the save took
_SUFFIX = ".checkpoint"


class FolderCheckpoints(Checkpoints):
    """Training matters more than its checkpoints, so it goes on when one cannot be written or read."""

    def __init__(self, folder: str | os.PathLike[str], progress: Progress, code: str = "") -> None:
        """`code` stands for a user's own model, whose checkpoints are void once it changes."""
        self._folder, self._progress, self._code = Path(folder), progress, code
        self._due_at = time.monotonic() + _LEAST_SECONDS

    def due(self) -> bool:
        return time.monotonic() >= self._due_at

    def save(self, key: str, state: State) -> None:
        started = time.monotonic()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_state(state, self._path(key))
        except (OSError, NextItemError) as error:
            self._progress.say(f"Training goes on without checkpoints. {error}")
            self._due_at = float("inf")
        else:
            self._due_at = time.monotonic() + max(_LEAST_SECONDS, _WORK_A_SAVE * (time.monotonic() - started))

    def load(self, key: str) -> State | None:
        if not self._path(key).is_file():
            return None
        try:
            return read_state(self._path(key))
        except NextItemError:
            self._progress.say(f"The checkpoint {self._path(key)} cannot be read, so that network starts afresh.")
            return None

    def clear(self) -> None:
        with suppress(OSError):  # Anything else in the folder is the user's, and keeps it there.
            for pattern in (f"*{_SUFFIX}", ".tmp??????"):  # the second is what safetensors leaves when it is killed
                for path in self._folder.glob(pattern):
                    path.unlink()
            self._folder.rmdir()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}{self._code}{_SUFFIX}"
