"""Worker processes. One that dies, as for lack of memory, loses its own run and no other.

They are plain subprocesses, because `multiprocessing` would run the caller's script again in each, and its pools break
as a whole when one process is killed.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from queue import LifoQueue
from typing import Self

from nextitem.core.threads import thread_count
from nextitem.studies.jobs import Job, Runs
from nextitem.studies.worker import Machine, attempt
from nextitem.workflow.cluster import family_of, is_only_here

_PROGRAM = "from nextitem.studies.worker import serve; serve()"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class _Worker:
    """A process that is used again and again, since importing torch and starting CUDA take seconds."""

    def __init__(self, runs: Runs, machine: Machine) -> None:
        self._runs, self._machine = runs, machine
        self._process: subprocess.Popen[bytes] | None = None
        self._family = ""
        self.dismissed = False

    def run(self, job: Job) -> None:
        family = family_of(job.model)
        if self._process is None or family != self._family:
            self.stop()
            self._process, self._family = self._start(), family
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        with suppress(OSError, ValueError):  # The pipes of a process that is gone.
            if not self.dismissed:
                pickle.dump((job, self._runs, self._machine), process.stdin)
                process.stdin.flush()
                if process.stdout.read(1):
                    return
        self.stop()
        if not self.dismissed:
            reason = f"Its process died with status {process.returncode}, as it does when memory runs out."
            for each in filter(None, (job.part, job)):
                if each.key not in self._runs:
                    self._runs.fail(each.key, f"{reason} Try fewer --jobs or smaller settings.")

    def stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            with suppress(OSError), process:
                process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        if self._machine.threads:
            environment |= dict.fromkeys(_THREAD_VARIABLES, str(self._machine.threads))
        command = [sys.executable, "-P", "-c", _PROGRAM]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


class Pool:
    """`machine.threads` is for all workers together, and is shared out among them."""

    def __init__(self, runs: Runs, machine: Machine) -> None:
        if machine.jobs > 1:
            machine = replace(machine, threads=max((machine.threads or thread_count()) // machine.jobs, 1))
        self._runs, self._machine = runs, machine
        self._workers = [_Worker(runs, machine) for _ in range(machine.jobs)]
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(max(machine.jobs, 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.dismissed = True
            worker.stop()
        self._threads.shutdown()

    def run(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Starts the jobs in order, and yields each when it has ended, well or not."""
        here = [job for job in jobs if not self._workers or is_only_here(job.model)]
        started = [self._threads.submit(self._run, job) for job in jobs if job not in here]
        yield from (done.result() for done in as_completed(started))
        for job in here:
            attempt(job, self._runs, self._machine)
            yield job

    def _run(self, job: Job) -> Job:
        worker = self._idle.get()
        try:
            worker.run(job)
        finally:
            self._idle.put(worker)
        return job
