"""The trials of a search: which starts when, and how one is carried out, here or on Ray."""

import pickle
import time
from bisect import insort
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.progress import Progress
from nextitem.core.scorer import Run
from nextitem.core.space import Space
from nextitem.core.threads import limit_threads
from nextitem.registry import scorer_class
from nextitem.studies.experiment import Layer
from nextitem.studies.search import Proposal
from nextitem.studies.splits import Split
from nextitem.studies.trials import Journal, Trial, Tuning
from nextitem.studies.worker import reason_of
from nextitem.workflow.cluster import DIED, Cluster
from nextitem.workflow.plan import Plan
from nextitem.workflow.training import follow_plan

_KILLED = "The process ended during this trial, as it does when memory runs out."


class _Subject(NamedTuple):
    """What all trials of a search have in common."""

    model: str
    fixed: Layer
    metric: str
    split: Split


@dataclass(frozen=True)
class Search:
    """A trial is proposed from the outcomes of all but the `batch - 1` before it, whether those have ended or not.

    So `batch` trials can run at once, and neither the cluster's size nor the order in which they end changes anything.
    """

    split: Split
    space: Space
    start: Layer
    run: Run
    journal: Journal  # the trials that have ended, by number
    result: Tuning
    budget: int | None
    batch: int = 1
    cluster: Cluster | None = None
    _running: set[int] = field(default_factory=set)

    def go(self) -> None:
        before, say = {trial.number: trial for trial in self.journal.trials}, self.run.progress.say
        if before:
            say(f"Resuming after {len(before):,} trials.")
        tried: list[dict[str, Any]] = []
        for number in range(1, self.budget + 1) if self.budget else count(1):
            if number in before:
                tried.append(before[number].settings)
                continue
            known = max(number - self.batch, 0)
            while self.cluster and (min(self._running) <= known or len(self.cluster) >= self.cluster.slots):
                self._collect(self.cluster)
            if number > 1 and self.run.seconds_left <= 0:
                break
            proposal = Proposal(self.space, self.start, self.journal.trials[:known], self.run.seed, tried[known:])
            if not proposal.is_new:
                say("The search space has no untried settings left.")
                break
            tried.append(proposal.settings)
            self._start(Trial(number=number, settings=proposal.settings, state="failed"), proposal)
        while self.cluster:
            self._collect(self.cluster)

    @cached_property
    def _subject(self) -> _Subject:
        return _Subject(self.result.model, self.result.fixed, self.result.metric, self.split)

    @cached_property
    def _shared(self) -> Any:
        assert self.cluster is not None
        return self.cluster.share(pickle.dumps(self._subject))

    def _start(self, trial: Trial, proposal: Proposal) -> None:
        if (cluster := self.cluster) is not None:
            self._running.add(trial.number)
            run = Run(self.run.seed, cluster.device)
            limits = self.run.seconds_left, cluster.threads
            cluster.start(trial, self.result.model, _try_there, self._shared, trial, proposal, run, *limits)
            return
        # It is saved as failed, so that a trial which kills the process does not do so again on resuming.
        trial.error = _KILLED
        self._enter(trial)
        try:
            _try(self._subject, trial, proposal, self.run)
        except KeyboardInterrupt:
            self.journal.trials.remove(trial)
            raise
        finally:
            self.journal.save()
        self._announce(trial)

    def _collect(self, cluster: Cluster) -> None:
        sent, ended = cluster.collect()
        trial = ended or sent.model_copy(update={"error": DIED})
        self._running.remove(trial.number)
        self._enter(trial)
        self._announce(trial)

    def _enter(self, trial: Trial) -> None:
        insort(self.journal.trials, trial, key=lambda each: each.number)
        self.journal.save()

    def _announce(self, trial: Trial) -> None:
        outcome = f"{trial.state}. {trial.error or ''}".strip()
        if trial.validation is not None:
            best = self.result.best.validation
            outcome = f"validation {self.result.metric.upper()} {trial.validation:.2%}, best {best:.2%}"
        place = f"{trial.number}/{self.budget}" if self.budget else trial.number
        self.run.progress.say(f"[{place}] {trial.seconds:,.1f} s: {outcome}")


class _Pruned(Exception):
    pass


@dataclass(frozen=True)
class _Pruner(Progress):
    proposal: Proposal
    trial: Trial
    run: Run

    def validated(self, quality: float) -> None:
        self.trial.curve.append(quality)
        if self.trial.number > 1 and (self.run.seconds_left < 0 or self.proposal.is_hopeless(self.trial.curve)):
            raise _Pruned


def _try(subject: _Subject, trial: Trial, proposal: Proposal, run: Run) -> None:
    began, split = time.monotonic(), subject.split
    try:
        config = scorer_class(subject.model).Config.parse(subject.fixed, trial.settings)
        plan = Plan(subject.model, config, run.seed, split.keep_reloads, target=split.target)
        model = follow_plan(plan, split.train, Run(run.seed, run.device, _Pruner(proposal, trial, run)), split.test)
        if model.training.validation is None:
            raise NextItemError("No held-out case could be scored. Give a longer log.")
        trial.validation = model.training.validation["metrics"][subject.model][subject.metric]
        trial.state, trial.error = "complete", None
    except _Pruned:
        trial.state, trial.error = "pruned", None
    except Exception as error:
        trial.error = reason_of(error)
    trial.seconds = round(time.monotonic() - began, 2)


def _try_there(
    subject: np.ndarray, trial: Trial, proposal: Proposal, run: Run, seconds_left: float, threads: int
) -> Trial:
    """The deadline is set afresh, since each machine has its own clock."""
    with limit_threads(threads):
        _try(pickle.loads(subject.data), trial, proposal, replace(run, deadline=time.monotonic() + seconds_left))
    return trial
