"""One process that answers requests."""

import gc
import shutil
import signal
import socket
import sys
import threading
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import uvicorn

from nextitem.server import journal
from nextitem.server.api import build
from nextitem.server.event_log import EventLog
from nextitem.server.options import BACKLOG, ServeOptions, seconds_in
from nextitem.server.served import Served
from nextitem.server.service import Service
from nextitem.server.stores import open_store

STOP_SECONDS = 10
_KEEP_ALIVE_SECONDS = 75  # longer than a proxy's 60, so that the proxy is the one to close
_SWITCH_SECONDS = 0.0005  # a request must not wait Python's usual 5 ms for a thread that is loading a model


def work(
    first: list[Served], options: ServeOptions, listener: socket.socket, supervisor: Connection, scratch: Path
) -> None:
    """`first` holds the model, and is emptied so that nothing keeps it once it has been replaced."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.setswitchinterval(_SWITCH_SECONDS)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which its connections inherit
    assert options.session_store is not None
    with closing(open_store(options.session_store, seconds_in(options.session_expiry))) as store:
        service = Service(first.pop(), options, store, EventLog(options.log_dir) if options.log_dir else None)
        config = uvicorn.Config(
            build(service),
            interface="asgi3",
            loop="asyncio",  # uvloop accepts one connection a turn, so under load new ones would hang unanswered
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            backlog=BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        server = uvicorn.Server(config)
        threading.Thread(target=_follow, args=(supervisor, service, server, scratch), daemon=True).start()
        gc.freeze()  # a full collection would otherwise walk all of torch's objects in the middle of a request
        server.run([listener])


def _follow(supervisor: Connection, service: Service, server: uvicorn.Server, scratch: Path) -> None:
    """Takes each model that the supervisor has checked, and stops the worker if the supervisor is killed."""
    with suppress(EOFError, OSError):
        while True:
            path, written = supervisor.recv()
            try:
                service.served = Served.load(path, written)
            except Exception:
                journal.error("A worker could not load the new model, and will be replaced.", traceback=True)
                server.should_exit = True
                return
            supervisor.send(None)
    server.should_exit = True
    shutil.rmtree(scratch, ignore_errors=True)
