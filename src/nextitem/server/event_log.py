"""The log folder: a JSON Lines file a day of accepted events, and another of what was shown.

The reader skips names that start with an underscore, so `train` and `update` find only the events.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path, locked
from nextitem.core.memory import mark_of
from nextitem.core.results import Recommendations
from nextitem.server.events import Event

_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


class EventLog:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).resolve()
        self.store = self.folder / "_sessions.sqlite"
        self._events, self._shown = f"{self.folder}/events/{{}}.jsonl", f"{self.folder}/_shown/{{}}.log"

    def create(self) -> None:
        try:
            for folder in (self.folder, self.folder / "events", self.folder / "_shown"):
                folder.mkdir(0o770, parents=True, exist_ok=True)
                if not os.access(folder, os.W_OK):
                    raise PermissionError(0, "you may not write there")
        except OSError as error:
            raise NextItemError(f"Cannot log to {self.folder}: {error.strerror}. Choose another --log-dir.") from None

    def add_events(self, session_id: str, events: list[Event]) -> None:
        """They are with the operating system when this returns, so they outlive the process."""
        rows = [
            {"timestamp": e.iso_time, "session_id": session_id, "user_id": e.user, "item_id": e.item}
            | {"event_type": e.event_type, "position": e.position, "event_id": e.id}
            for e in events
        ]
        _append(self._events.format(_day()), b"".join(to_json(row) + b"\n" for row in rows))

    def add_shown(
        self, request_id: str, version: str, session_id: str | None, user: str | None, answer: Recommendations
    ) -> None:
        row = {"shown_at": round(time.time(), 3), "request_id": request_id, "model_version": version}
        row |= {"session_id": session_id, "user_id": user, "fallback": answer.fallback}
        shown = [item.item_id for item in answer.items]
        _append(self._shown.format(_day()), to_json(row | {"shown": shown}) + b"\n")

    def sync(self) -> None:
        """Puts the latest events on disk, for a loss of power."""
        for day in {_day(), _day(60)}:
            with suppress(FileNotFoundError), open(self._events.format(day), "rb") as file:
                os.fsync(file.fileno())

    def expire(self, seconds: float) -> None:
        """Deletes the days that ended more than `seconds` ago."""
        for path in self._files():
            if path.stem < _day(seconds):
                path.unlink(missing_ok=True)

    def forget(self, marks: Collection[int]) -> int:
        """Removes these users' lines and the anonymous ones of their sessions, and counts them."""
        is_theirs = cache(lambda user: user is not None and mark_of(str(user)) in marks)
        sessions = {session for path in self._files() for user, session in _owners(path) if is_theirs(user)} - {None}

        def is_gone(user: Any, session: Any) -> bool:
            return session in sessions if user is None else is_theirs(user)

        with locked(str(self.folder), os.O_RDONLY):  # the server and the command may both be at it
            return sum(_remove(path, is_gone) for path in self._files() if any(starmap(is_gone, _owners(path))))

    def _files(self) -> list[Path]:
        return sorted([*self.folder.glob(f"events/{_DAY}.jsonl"), *self.folder.glob(f"_shown/{_DAY}.log")])


def _day(seconds_ago: float = 0) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(max(time.time() - seconds_ago, 0)))


def _owner(line: bytes) -> tuple[Any, Any]:
    """A line that was cut short still has an owner."""
    try:
        row = from_json(line.rstrip(), allow_partial=True)
        return row.get("user_id"), row.get("session_id")
    except ValueError, AttributeError:
        return None, None


def _owners(path: Path) -> Iterator[tuple[Any, Any]]:
    with path.open("rb") as lines:
        yield from map(_owner, lines)


def _append(path: str, lines: bytes) -> None:
    with locked(path, os.O_RDWR | os.O_APPEND | os.O_CREAT) as (descriptor, size):
        if size and os.pread(descriptor, 1, size - 1) != b"\n":  # a crash cut the last line short
            lines = b"\n" + lines
        if os.write(descriptor, lines) < len(lines):
            os.ftruncate(descriptor, size)
            raise OSError("The disk is full.")


def _remove(path: Path, is_gone: Callable[[Any, Any], bool]) -> int:
    """The workers go on appending while the bulk is copied, and wait only for the last lines."""
    removed = 0
    with ExitStack() as turn, atomic_path(path) as copy, path.open("rb") as source, copy.open("wb") as sink:
        for last in (False, True):
            if last:
                turn.enter_context(locked(str(path), os.O_RDONLY))
            while (line := source.readline()) and (last or line.endswith(b"\n")):
                if is_gone(*_owner(line)):
                    removed += 1
                else:
                    sink.write(line)
            source.seek(-len(line), os.SEEK_CUR)
            sink.flush()
            os.fsync(sink.fileno())
    return removed
