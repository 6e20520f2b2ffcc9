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
from nextitem.core.progress import Progress
from nextitem.core.ranker import Rules
from nextitem.core.scorer import Run
from nextitem.core.sessions import Cases
from nextitem.core.threads import limit_threads, thread_count
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.metrics import means, rank_targets
from nextitem.evaluation.result import cases_of
from nextitem.recommender import Recommender
from nextitem.registry import scorer_class
from nextitem.studies import breakdowns, usage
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


def attempt(job: Job, runs: Runs, machine: Machine) -> None:
    """Leaves the run in `runs`, or the reason why it failed."""
    try:
        with limit_threads(machine.threads):
            runs.save(job.key, *_carry_out(job, machine))
    except NextItemError as error:
        runs.fail(job.key, str(error))
    except Exception as error:  # One model's fault must not cost the others their runs.
        traceback.print_exc()
        runs.fail(job.key, f"{type(error).__name__}: {str(error).partition(os.linesep)[0][:300]}")


def _carry_out(job: Job, machine: Machine) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    split = job.split
    plan = Plan(job.model, scorer_class(job.model).Config.parse(job.settings), job.seed, split.keep_reloads)
    with usage.measured() as costs:
        model = follow_plan(plan, split.train, Run(job.seed, machine.device, Progress()), split.validation)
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

    cases, counts = cases_of(split.test, model.ids, split.keep_reloads), model.ranker.item_counts
    outcomes = rank_targets(model.ranker, cases, Rules(**split.rules))  # type: ignore[arg-type]
    costs |= breakdowns.spread(outcomes.exposure, counts) | {
        "latency_ms": _latency(model, split.test, cases),
        "unknown_targets": float((cases.targets == UNKNOWN).mean()),
        "fallback": float(outcomes.fell_back.mean()),
    }
    repeats = split.test.sessions.repeats()[cases.prefixes.ends]
    record |= {"metrics": means(outcomes.ranks), "by": breakdowns.breakdowns(outcomes.ranks, cases, repeats, counts)}
    sessions = cases.prefixes.rows if split.numbers is None else split.numbers[cases.prefixes.rows]
    arrays = {"ranks": outcomes.ranks.astype(np.uint8), "sessions": sessions.astype(np.int32)}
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
