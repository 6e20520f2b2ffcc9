"""Carries out jobs. As a program, it takes them from a `Pool` on standard input, until that closes."""

import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.core.ranker import Rules
from nextitem.core.scorer import Run
from nextitem.core.sessions import Cases
from nextitem.core.threads import limit_threads, thread_count
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.metrics import means, rank_targets
from nextitem.evaluation.result import cases_of, never_seen
from nextitem.recommender import Recommender
from nextitem.registry import scorer_class
from nextitem.studies import breakdowns, examples, usage
from nextitem.studies.jobs import Job, Runs
from nextitem.workflow.plan import Plan
from nextitem.workflow.training import follow_plan

_TIMED_REQUESTS = 200
_TIMING_SECONDS = 0.5


@dataclass(frozen=True)
class Machine:
    """How runs are carried out. None of it is part of a run's key."""

    device: str = "auto"
    jobs: int = 1  # processes at once; 0 stays in the caller's
    threads: int | None = None  # for each
    ray: str | None = None  # the address of a cluster that takes the place of those processes


def attempt(job: Job, runs: Runs, machine: Machine) -> None:
    """Leaves the run in `runs`, or the reason why it failed. So it does with the job's part, if that is missing."""
    part = job.part if job.part and job.part.key not in runs else None
    run, part_seconds = Run(job.seed, machine.device, fitted={} if part else None), 0.0
    for each in filter(None, (part, job)):
        try:
            with limit_threads(machine.threads):
                record, arrays = _carry_out(each, run, machine)
            record["measures"]["train_seconds"] += part_seconds  # what training it alone would take
            part_seconds = record["measures"]["train_seconds"]
            runs.save(each.key, record, arrays)
        except Exception as error:  # One model's fault must not cost the others their runs.
            runs.fail(each.key, reason_of(error))


def reason_of(error: Exception) -> str:
    """In one line. A fault that is not the user's mistake also gets its traceback printed."""
    if isinstance(error, NextItemError):
        return str(error)
    traceback.print_exception(error)
    return f"{type(error).__name__}: {str(error).partition(os.linesep)[0][:300]}"


def check_device(device: str) -> None:
    if device not in ("auto", "cpu"):
        from nextitem.neural.device import choose_device

        choose_device(device)


def _carry_out(job: Job, run: Run, machine: Machine) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    split, config = job.split, scorer_class(job.model).Config.parse(job.settings)
    plan = Plan(job.model, config, job.seed, split.keep_reloads, job.as_part, split.target, job.trial)
    with usage.measured() as costs:
        model = follow_plan(plan, split.train, run, split.validation)
    training = model.training
    record: dict[str, Any] = {
        "machine": {"device": costs.pop("device"), "threads": thread_count(), "runs at once": max(machine.jobs, 1)},
        "versions": usage.versions(),
        "measures": costs,
        "notes": training.notes,
        "validation": training.validation and training.validation["metrics"][job.model],
    }
    if job.trial:
        if training.validation is None:
            raise NextItemError("The log is too short to hold sessions out, so a grid cannot be tried on it.")
        return record, {}

    cases, counts = cases_of(split.test, model.ids, split.keep_reloads, split.target), model.ranker.item_counts
    rules = Rules(**split.rules)  # type: ignore[arg-type]
    outcomes = rank_targets(model.ranker, cases, rules)
    costs |= breakdowns.spread(outcomes.exposure, counts) | {
        "latency_ms": _latency(model, split.test, cases),
        "unknown_targets": float(never_seen(cases, counts).mean()),
        "fallback": float(outcomes.fell_back.mean()),
    }
    repeats = split.test.sessions.repeats()[cases.prefixes.ends]
    record |= {"metrics": means(outcomes.ranks), "by": breakdowns.breakdowns(outcomes.ranks, cases, repeats, counts)}
    sessions = cases.prefixes.rows if split.numbers is None else split.numbers[cases.prefixes.rows]
    arrays = {"ranks": outcomes.ranks.astype(np.uint8), "sessions": sessions.astype(np.int32)}
    arrays["examples"] = examples.answers(model, split, cases, rules)
    return record, arrays | breakdowns.item_space(model.ranker.scorer, counts)


def _latency(model: Recommender, test: Log, cases: Cases) -> float:
    """The median milliseconds of one `recommend`, ids in and out."""
    prefixes, seconds = cases.sample(_TIMED_REQUESTS).prefixes, []
    for row, start, end in zip(prefixes.rows, prefixes.starts, prefixes.ends, strict=True):
        items, user = test.ids.items.decode(test.sessions.items[start:end]), test.sessions.users[row]
        began = time.perf_counter()
        model.recommend(items, user=None if user == UNKNOWN else test.ids.users.ids[user])
        seconds.append(time.perf_counter() - began)
        if sum(seconds[1:]) > _TIMING_SECONDS:  # the first call also builds caches
            break
    return float(np.median(seconds)) * 1000


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # Whatever a library prints must not be taken for a reply.
    waiting: queue.SimpleQueue[tuple[Job, Runs, Machine]] = queue.SimpleQueue()

    def listen() -> None:
        """Ends the process in mid-run when the pool is gone, however that came about."""
        try:
            while True:
                waiting.put(pickle.load(sys.stdin.buffer))  # only ever from the process that started this one
        except EOFError:
            pass
        except Exception:
            traceback.print_exc()
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        attempt(*waiting.get())
        replies.write(b"\n")
