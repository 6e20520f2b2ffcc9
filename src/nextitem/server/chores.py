"""What the supervisor does between reloads: expiry, and carrying out what `forget` asked for."""

import json
from contextlib import closing

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path
from nextitem.server import journal, metrics
from nextitem.server.event_log import EventLog
from nextitem.server.options import ServeOptions, seconds_in
from nextitem.server.stores import open_store


class Chores:
    def __init__(self, options: ServeOptions) -> None:
        self._options, self._log = options, EventLog(options.log_dir) if options.log_dir else None
        self._gone_from: dict[str, frozenset[int]] = {"session store": frozenset(), "log": frozenset()}
        self._failing: set[str] = set()

    def run(self, forgotten: frozenset[int]) -> None:
        """A part that fails is reported once, and tried again each time."""
        for part, tidy in (("session store", self._tidy_store), ("log", self._tidy_log)):
            try:
                tidy(forgotten - self._gone_from[part])
                self._gone_from[part] |= forgotten
                self._failing.discard(part)
            except (NextItemError, OSError, ValueError) as error:
                metrics.FAILURES.labels(part).inc()
                if part not in self._failing:
                    journal.error(f"Cannot tidy the {part}.", cause=str(error))
                self._failing.add(part)

    def _tidy_store(self, to_forget: frozenset[int]) -> None:
        options = self._options
        with closing(open_store(str(options.session_store), seconds_in(options.session_expiry))) as store:
            store.sweep(options.max_sessions)
            if to_forget and (count := store.forget(to_forget)):
                journal.info("Removed forgotten users from the session store.", sessions=count)

    def _tidy_log(self, to_forget: frozenset[int]) -> None:
        if self._log is None:
            return
        self._log.sync()
        if self._options.retention:
            self._log.expire(seconds_in(self._options.retention))
        if to_forget:
            note = self._log.folder / "_forgotten"  # which spares each start a pass over all the logs
            done = set(json.loads(note.read_text())) if note.exists() else set()
            if to_forget - done:
                journal.info("Removed forgotten users from the logs.", lines=self._log.forget(to_forget - done))
                with atomic_path(note) as path:
                    path.write_text(json.dumps(sorted(done | to_forget)))
