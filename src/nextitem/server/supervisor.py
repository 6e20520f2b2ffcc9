"""The process that the operator starts. It forks the workers, replaces any that die, and hands them new models."""

import gc
import multiprocessing
import signal
import socket
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from nextitem.core.errors import NextItemError
from nextitem.server import journal, metrics
from nextitem.server.chores import Chores
from nextitem.server.options import ServeOptions
from nextitem.server.source import Source
from nextitem.server.worker import STOP_SECONDS, work

_LOOK_SECONDS = 0.1
_CHORES_SECONDS = 1.0
_LOAD_SECONDS = 300


class _Worker(NamedTuple):
    process: Any
    pipe: Connection


class Supervisor:
    def __init__(self, source: Source, options: ServeOptions, listeners: list[socket.socket], scratch: Path) -> None:
        self._source, self._options, self._listeners, self._scratch = source, options, listeners, scratch
        self._workers: dict[int, _Worker] = {}
        with source.snapshot() as (served, _):
            self._held = [served]

    def run(self) -> None:
        """Until SIGTERM or Ctrl-C, after which the requests under way are finished."""
        chores, chores_at = Chores(self._options), time.monotonic()
        try:
            for number in range(len(self._listeners)):
                self._start(number)
            host, port = self._listeners[0].getsockname()[:2]
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            journal.info("Serving.", url=url, workers=len(self._workers), **self._facts())
            while True:
                wait([worker.process.sentinel for worker in self._workers.values()], _LOOK_SECONDS)
                self._replace_dead()
                if self._source.has_changed() and self._reload():
                    chores_at = 0
                if time.monotonic() >= chores_at:
                    chores.run(self._held[0].forgotten)
                    chores_at = time.monotonic() + _CHORES_SECONDS
        finally:
            self._stop()
            chores.run(frozenset())
            journal.info("Stopped.")

    def _facts(self) -> dict[str, str]:
        return {"model": self._held[0].model.training.model, "model_version": self._held[0].version}

    def _start(self, number: int) -> None:
        ours, theirs = multiprocessing.Pipe()

        def child() -> None:
            for pipe in (ours, *(worker.pipe for worker in self._workers.values())):
                pipe.close()  # or the workers would not notice the supervisor's end
            for listener in self._listeners[:number] + self._listeners[number + 1 :]:
                listener.close()
            with suppress(KeyboardInterrupt):
                work(self._held, self._options, self._listeners[number], theirs, self._scratch)

        gc.freeze()  # so that collections in the worker do not copy the pages that it shares
        self._workers[number] = _Worker(multiprocessing.get_context("fork").Process(target=child), ours)
        self._workers[number].process.start()
        theirs.close()

    def _replace_dead(self) -> None:
        """A worker's socket stays open here, so new connections wait for its successor."""
        for number, worker in list(self._workers.items()):
            if not worker.process.is_alive():
                time.sleep(2 * _LOOK_SECONDS)  # a signal to the whole group may have reached the worker first
                metrics.FAILURES.labels("worker").inc()
                journal.error("A worker ended, and is being replaced.", exit_code=worker.process.exitcode)
                worker.pipe.close()
                self._start(number)

    def _reload(self) -> bool:
        try:
            with self._source.snapshot() as (served, path):
                self._held[0] = served
                for worker in self._workers.values():  # one at a time, so that the others answer at full speed
                    with suppress(EOFError, OSError):
                        worker.pipe.send((path, served.written))
                        if worker.pipe.poll(_LOAD_SECONDS):
                            worker.pipe.recv()
                            continue
                    worker.process.kill()
        except Exception as error:
            metrics.RELOADS.labels("refused").inc()
            unexpected = not isinstance(error, NextItemError)
            journal.error("The new file was refused, and the old model stays.", unexpected, cause=str(error))
            return False
        metrics.RELOADS.labels("loaded").inc()
        journal.info("Reloaded.", **self._facts())
        return True

    def _stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        for listener in self._listeners:
            listener.close()
        started = [worker.process for worker in self._workers.values() if worker.process.pid]
        for process in started:
            process.terminate()
        deadline = time.monotonic() + STOP_SECONDS + 2
        for process in started:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
