"""`forget`: users out of the model, the previous model, the session store and the logs."""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from nextitem.core.errors import NextItemError
from nextitem.core.memory import marks_of
from nextitem.core.request import listed
from nextitem.core.vocabulary import as_id
from nextitem.server.event_log import EventLog
from nextitem.server.options import ServeOptions, seconds_in
from nextitem.server.stores import is_remote, open_store
from nextitem.workflow.versions import forget_in_files


@dataclass(frozen=True, repr=False)
class Forgotten:
    """What was removed. None stands for a place that was not named, or does not exist."""

    model_sessions: int
    previous_model_sessions: int | None = None
    kept_sessions: int | None = None
    log_lines: int | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        places = ("sessions from the model", "from the previous model", "from the session store", "lines from the logs")
        counts = zip(asdict(self).values(), places, strict=True)
        removed = ", ".join(f"{count:,} {place}" for count, place in counts if count is not None)
        lines = [f"Removed {removed}. Later updates leave their events out."]
        if not self.model_sessions:
            lines.append("The model held no session under that id. Check its spelling if you expected some.")
        if None in (self.kept_sessions, self.log_lines):
            lines.append("A server clears its own session store and logs when it loads this model.")
        return "\n".join(lines)


def forget(
    model: str | os.PathLike[str],
    users: Iterable[object] | object,
    *,
    log_dir: str | os.PathLike[str] | None = None,
    session_store: str | None = None,
) -> Forgotten:
    """Removes one user or several from the model file and from what is kept around it. It can safely be run again."""
    names = [as_id(user) for user in listed(users)]
    if not names or not all(names):
        raise NextItemError("A user's id is empty. Name the users to forget.")
    log = None if log_dir is None else EventLog(log_dir)
    if log is not None and not (log.folder / "events").is_dir():
        raise NextItemError(f"{log_dir} is not a server's log folder. Give the --log-dir that `nextitem serve` has.")
    if session_store is not None and not is_remote(session_store) and not os.path.exists(session_store):
        raise NextItemError(f"There is no session store {session_store}. Give the one that `nextitem serve` has.")
    if session_store is None and log is not None and log.store.exists():
        session_store = str(log.store)

    marks = marks_of(names)
    counts = forget_in_files(model, marks)
    if log is not None:
        counts["log_lines"] = log.forget(set(marks.tolist()))
    if session_store is not None:
        with closing(open_store(session_store, seconds_in(ServeOptions().session_expiry))) as store:
            counts["kept_sessions"] = store.forget(set(marks.tolist()))
    return Forgotten(**counts)
