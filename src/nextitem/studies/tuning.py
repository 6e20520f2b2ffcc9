"""`tune`: a search for a model's settings, on validation data."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from datetime import date
from pathlib import Path
from typing import Any

from nextitem.core.errors import NextItemError, unknown_name
from nextitem.core.files import atomic_path, check_writable
from nextitem.core.log import Log
from nextitem.core.progress import Progress, progress_for
from nextitem.core.scorer import Run
from nextitem.core.settings import dotted
from nextitem.core.space import Space, Span
from nextitem.core.threads import limit_threads
from nextitem.data.cleaning import cap_sessions
from nextitem.data.datasets.names import own_validation
from nextitem.data.reading import read
from nextitem.evaluation.metrics import METRICS
from nextitem.evaluation.result import cases_of
from nextitem.registry import scorer_class
from nextitem.studies.experiment import Layer
from nextitem.studies.jobs import Job
from nextitem.studies.search import parse_space
from nextitem.studies.splits import Split, has_own_test
from nextitem.studies.trials import Journal, Tuning
from nextitem.studies.trying import Search
from nextitem.studies.worker import check_device
from nextitem.workflow.cluster import check_cluster, cluster_at
from nextitem.workflow.plan import Plan, make_plan, read_toml
from nextitem.workflow.splitting import split as split_by_time
from nextitem.workflow.targets import checked_target
from nextitem.workflow.training import check_trainable, deadline_after, hold_out

_DEFAULT_TRIALS = 20


def tune(
    log: Any,
    model: str | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    trials: int | None = None,
    time_budget: str | None = None,
    settings: Layer | None = None,
    space: Layer | str | os.PathLike[str] | None = None,
    metric: str = "ndcg@20",
    at: str | date | None = None,
    whole: bool = False,
    seed: int | None = None,
    keep_reloads: bool | None = None,
    target: str | None = None,
    reading: Layer | None = None,
    device: str = "auto",
    threads: int | None = None,
    batch: int = 1,
    ray: str | None = None,
    progress: bool | Progress = True,
) -> Tuning:
    """Tries settings of `model`, the defaults first, and writes the best to the TOML file `out`.

    It stops after `trials` in all (20 if no budget is given) or after `time_budget`, and resumes from the trials kept
    beside `out`. `settings` stay fixed, and `space` replaces the model's own. The sessions on which `compare` would
    test, the newest tenth or those from `at` on, are left untouched unless `whole` is set.

    `batch` trials in a row are proposed without one another's outcomes. With `ray`, the address of a Ray cluster or
    "local", they run at once, and give the same results.
    """
    say, deadline = progress_for(progress), deadline_after(time_budget)
    choices = {"model": model, "seed": seed, "keep_reloads": keep_reloads, "target": target}
    plan = make_plan(None, choices, settings or {}, log)
    start = {name: value for name, value, _ in plan.config.describe()}
    fixed = {name: start[name] for name, _ in dotted(settings or {}) if name in start}
    searched = _space(plan, space, fixed, start)
    if metric not in METRICS:
        raise unknown_name("metric", metric, METRICS)
    if trials is not None and trials < 1:
        raise NextItemError(f"The number of trials must be 1 or more, not {trials}.")
    if batch < 1:
        raise NextItemError(f"The batch must be 1 or more trials, not {batch}.")
    if out is not None:
        check_writable(out, [os.fspath(each) for each in (log, space) if isinstance(each, str | os.PathLike)])
        if Path(out).suffix != ".toml":
            raise NextItemError(f"The settings are written as TOML, so end the name {out} in .toml.")
    if ray is None:
        check_device(device)
    else:
        check_cluster(ray, device, plan.model)
        if batch == 1:
            say.say("Each trial waits for the one before it. Give --batch N to run N at once.")

    with limit_threads(threads):
        split = _split(log, plan, at, whole, reading or {}, say)
        identity = json.dumps([Job(split, plan.model, start, plan.seed).key, metric, repr(searched)])
        path = None if out is None else Path(out).with_suffix(".trials.json")
        journal = Journal(path, hashlib.sha256(identity.encode()).hexdigest()[:16])
        result = Tuning(plan.model, metric, fixed, plan.keep_reloads, plan.target, journal.trials)
        run, budget = Run(plan.seed, device, say, deadline), trials or (None if time_budget else _DEFAULT_TRIALS)
        try:
            with nullcontext() if ray is None else cluster_at(ray, threads, device) as cluster:
                Search(split, searched, start, run, journal, result, budget, batch, cluster).go()
        finally:
            # Until the defaults have been tried, the best so far may be worse than they are.
            if out is not None and result.ranked and journal.trials[0].number == 1:
                with atomic_path(out) as temporary:
                    temporary.write_text(result.to_toml(), "utf-8")
    if not result.ranked:
        raise NextItemError(f"No trial of {plan.model} succeeded. The first: {journal.trials[0].error}")
    return result


def _space(plan: Plan, given: Layer | str | os.PathLike[str] | None, fixed: Layer, start: Layer) -> Space:
    if given is None:
        space = plan.config.search_space()
        for name, values in space.items():
            if isinstance(values, list) and name in start and start[name] not in values:
                space[name] = [start[name], *values]
    else:
        space = parse_space(given if isinstance(given, Mapping) else read_toml(Path(given)))
    for name, values in space.items():
        if name not in start:
            raise unknown_name("setting", name, start)
        if isinstance(values, Span) and isinstance(start[name], float):  # from 0 to 1 is not a choice of two
            space[name] = values._replace(low=float(values.low)) if isinstance(values.low, int) else values
    space = Space({name: values for name, values in space.items() if values and name not in fixed})
    if not space:
        raise NextItemError(f"{plan.model} has no setting left to search. Name some with --space, or fix fewer.")
    return space


def _split(source: Any, plan: Plan, at: str | date | None, whole: bool, reading: Layer, say: Progress) -> Split:
    """Its `test` is the validation log. The real test sessions are in no part of it."""
    if whole and at is not None:
        raise NextItemError("--whole sets no test sessions aside, and --at says which. Give one of them.")
    log: Log = read(source, **reading)
    for message in log.messages:
        say.say(message)
    if not whole and (at is not None or not has_own_test(source)):
        log, test, _ = split_by_time(log, at)
        say.say(f"The newest {len(test.sessions):,} sessions are left untouched, for `compare` to test on.")
    capped = cap_sessions(log)[0]
    check_trainable(plan, capped)
    own, target = own_validation(log), plan.target and checked_target(capped, plan.target)
    older, newer, warnings = (capped, own, ()) if own else hold_out(capped, larger=False)
    if not len(cases_of(newer, older.ids, plan.keep_reloads, target)):
        raise NextItemError("The log is too short to hold any cases out, so nothing can be tuned. Give more events.")
    for warning in warnings:
        say.say(warning)
    # Given its validation log, a trial is spared learning that too. A model that trains on one makes its own.
    train = log if scorer_class(plan.model).learns_held_out else older
    return Split(train, newer, keep_reloads=plan.keep_reloads, target=target)
