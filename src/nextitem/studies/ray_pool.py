"""`Pool`, with Ray's workers in place of subprocesses. Runs come back to this process, which saves them."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from nextitem.studies.jobs import Job, Runs
from nextitem.studies.splits import Split
from nextitem.studies.worker import Machine, attempt
from nextitem.workflow.cluster import DIED, FEWER_AT_ONCE, Cluster, cluster_at, is_only_here

_OTHER_CODE = "The Ray worker has other code for this plug-in. Give every machine the same."


@dataclass(frozen=True)
class _Unsaved(Runs):
    """Runs in memory, for the way back."""

    folder: Path = Path()
    saved: dict[str, tuple[dict[str, Any], dict[str, Any]]] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def __contains__(self, key: str) -> bool:
        return key in self.saved

    def save(self, key: str, record: dict[str, Any], arrays: dict[str, Any]) -> None:
        self.saved[key] = record, arrays

    def fail(self, key: str, reason: str) -> None:
        self.failed[key] = reason


class RayPool:
    """`machine.threads` is for each run. No cluster is started or joined until a run needs it."""

    def __init__(self, runs: Runs, machine: Machine) -> None:
        self._runs, self._machine = runs, machine
        self._stack = ExitStack()
        self._splits: dict[Split, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._splits.clear()
        self._stack.close()

    @cached_property
    def _cluster(self) -> Cluster:
        assert self._machine.ray is not None
        return self._stack.enter_context(cluster_at(self._machine.ray, self._machine.threads, self._machine.device))

    def run(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Starts the jobs in order, and yields each when it has ended, well or not."""
        sent = [job for job in jobs if not is_only_here(job.model)]
        for job in sent:
            self._start(job, replace(job, part=None) if job.part and job.part.key in self._runs else job)
        while sent and self._cluster:
            (asked, job), outcome = self._cluster.collect()
            if outcome is None and job.part:  # which died with it, and may well live alone
                self._keep(job, outcome)
                self._start(asked, job.part)
                continue
            for each in filter(None, (job.part, job)):
                self._keep(each, outcome)
            yield asked
        for job in jobs:
            if job not in sent:
                attempt(job, self._runs, self._machine)
                yield job

    def _start(self, asked: Job, job: Job) -> None:
        cluster = self._cluster
        if job.split not in self._splits:
            self._splits[job.split] = cluster.share(pickle.dumps(job.split))
        machine = Machine(cluster.device, cluster.slots, cluster.threads)
        cluster.start((asked, job), job.model, _attempt, _on(job, None), self._splits[job.split], machine)

    def _keep(self, job: Job, outcome: _Unsaved | None) -> None:
        if outcome is None:
            self._runs.fail(job.key, f"{DIED} {FEWER_AT_ONCE}")
        elif job.key in outcome:
            self._runs.save(job.key, *outcome.saved[job.key])
        else:  # A worker works the key out for itself, and a plug-in's checksum is part of it.
            self._runs.fail(job.key, outcome.failed.get(job.key, _OTHER_CODE))


def _on(job: Job, split: Any) -> Job:
    """A job travels without its split, which many share."""
    return replace(job, split=split, part=job.part and _on(job.part, split))


def _attempt(job: Job, split: np.ndarray, machine: Machine) -> _Unsaved:
    attempt(_on(job, pickle.loads(split.data)), runs := _Unsaved(), machine)
    return runs
