"""`serve`: what must be settled before the heavy imports, in the order that makes a mistake show soonest."""

import os
import signal
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nextitem.core.errors import NextItemError
from nextitem.core.starting import uncollected
from nextitem.core.threads import limit_threads, thread_count
from nextitem.server import journal
from nextitem.server.options import BACKLOG, ServeOptions, seconds_in

if TYPE_CHECKING:
    from nextitem.server.supervisor import Supervisor

_MOST_WORKERS = 8


def serve(model: str | os.PathLike[str], options: ServeOptions) -> None:
    """Takes over the process, with its signals and its thread settings, until SIGTERM or Ctrl-C."""
    if not hasattr(os, "fork"):
        raise NextItemError("The server needs Linux or macOS. On Windows, run it in WSL or in Docker.")
    listeners = _listen(options.host, options.port, options.workers or min(thread_count(), _MOST_WORKERS))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="nextitem-serve-") as scratch:
        # Each is read when its library is imported. A pool of threads would not survive the fork.
        os.environ |= {"PROMETHEUS_MULTIPROC_DIR": scratch, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with uncollected():
            supervisor = _prepared(model, options, listeners, Path(scratch))
        with limit_threads(1):
            journal.start()
            supervisor.run()


def _prepared(
    model: str | os.PathLike[str], options: ServeOptions, listeners: list[socket.socket], scratch: Path
) -> "Supervisor":
    from nextitem.server.event_log import EventLog
    from nextitem.server.source import Source
    from nextitem.server.stores import open_store
    from nextitem.server.supervisor import Supervisor

    store = scratch / "sessions.sqlite"
    if options.log_dir:
        log = EventLog(options.log_dir)
        log.create()
        store = log.store
    options = options.model_copy(update={"session_store": options.session_store or str(store)})
    open_store(str(options.session_store), seconds_in(options.session_expiry)).close()
    with limit_threads(1):
        return Supervisor(Source(model, options.catalogue, scratch), options, listeners, scratch)


def _listen(host: str, port: int, count: int) -> list[socket.socket]:
    """A socket for each worker, over which Linux spreads connections evenly. On a shared one, a worker can take all."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # Without reuse_port first, which would let us join another server on its port unnoticed.
        with socket.create_server((host, port), family=family) as probe:
            port = probe.getsockname()[1]
        return [
            socket.create_server((host, port), family=family, backlog=BACKLOG, reuse_port=True) for _ in range(count)
        ]
    except OSError as error:
        raise NextItemError(
            f"Cannot listen on {host}, port {port}: {error.strerror or error}. Choose another --host or --port."
        ) from None
