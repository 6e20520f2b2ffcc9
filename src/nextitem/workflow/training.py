"""From a log to a model: fit on the older sessions, check on the newest, and then learn those too."""

import os
import time
from dataclasses import replace
from typing import Any

import numpy as np

from nextitem.core.aim import aimed_at, first_appearances, leaning, type_in
from nextitem.core.catalogue import Listing
from nextitem.core.checkpoints import Checkpoints
from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.core.memory import Memory
from nextitem.core.progress import Progress, progress_for
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.results import Training
from nextitem.core.scorer import Run, Scorer, TrainingData
from nextitem.core.sessions import Cases
from nextitem.core.team import Team
from nextitem.core.threads import limit_threads
from nextitem.data.cleaning import cap_sessions
from nextitem.data.datasets.names import own_validation
from nextitem.data.options import microseconds_in
from nextitem.evaluation.metrics import means, rank_targets
from nextitem.evaluation.result import cases_of, measure
from nextitem.evaluation.split import Split, split_newest
from nextitem.recommender import Recommender
from nextitem.registry import plugin_of, scorer_class
from nextitem.workflow.checkpoints import FolderCheckpoints
from nextitem.workflow.plan import Plan, make_plan
from nextitem.workflow.room import check_memory
from nextitem.workflow.targets import checked_target, too_few

_VALIDATION_SLICE = (0.1, 40_000)  # a share of the events, and the most of them
_LEARNED_SLICE = (0.15, 60_000)
_YARDSTICKS = {"pop": "pop", "recent": "recently viewed"}


def train(
    log: Any,
    model: str | None = None,
    *,
    seed: int | None = None,
    keep_reloads: bool | None = None,
    target: str | None = None,
    config: str | os.PathLike[str] | None = None,
    time_budget: str | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    device: str = "auto",
    progress: bool | Progress = True,
    **settings: Any,
) -> Recommender:
    """Trains a model on `log`, which is a `Log` or anything that `read` takes.

    `settings` are those that `nextitem.models()` lists, such as `epochs=5, scl={"weight": 10}`. `config` names a TOML
    file of settings, and of `model`, `seed`, `keep_reloads` and `target`; arguments win over it. The result's
    `training` holds the validation figures. With a `time_budget` such as "5m", networks train less, so as to end in
    about that time. With a `target` such as "purchase", the model predicts which further items get that type of event.
    Networks keep their place in the folder `checkpoints` until they end, so the same call goes on from there.
    """
    from nextitem.data.reading import read  # here, so that a study's workers do without DuckDB

    deadline = deadline_after(time_budget)
    choices = {"model": model, "seed": seed, "keep_reloads": keep_reloads, "target": target}
    plan = make_plan(config, choices, settings, log)
    run = run_for(plan, device, progress, deadline, checkpoints)
    with limit_threads(threads):
        trained = follow_plan(plan, read(log), run)
    run.checkpoints.clear()
    return trained


def run_for(
    plan: Plan, device: str, progress: bool | Progress, deadline: float | None, folder: str | os.PathLike[str] | None
) -> Run:
    """Under `torchrun`, only the leader reports and keeps checkpoints."""
    team, plugin = Team.launched(), plugin_of(plan.model)
    if team.size > 1 and deadline is not None:
        raise NextItemError("A time budget cannot be kept under torchrun. Limit the work with --set max_events=N.")
    shown, checkpoints = progress_for(team.leads and progress), Checkpoints()
    if folder is not None and team.leads:
        checkpoints = FolderCheckpoints(folder, shown, plugin.checksum if plugin else "")
    return Run(plan.seed, device, shown, deadline, checkpoints=checkpoints, team=team)


def deadline_after(time_budget: str | None) -> float | None:
    try:
        return None if time_budget is None else time.monotonic() + microseconds_in(str(time_budget)) / 1e6
    except ValueError as error:
        raise NextItemError(f"The time budget cannot be {time_budget!r}: {error}.") from None


def follow_plan(plan: Plan, log: Log, run: Run, validation: Log | None = None) -> Recommender:
    """With a `validation` log of its own, which only chooses and is never learned, nothing is held out of `log`."""
    model = scorer_class(plan.model)
    check_memory(plan, log)
    fingerprints = log.fingerprints()  # of whole sessions, which is how `evaluate` will meet them
    log, capping = cap_sessions(log)
    check_trainable(plan, log)
    target = None if plan.target is None else checked_target(log, plan.target)
    larger = model.learns_held_out or plan.as_part
    validation = None if larger else validation or own_validation(log)
    older, newer, warnings = hold_out(log, larger) if validation is None else (log, validation, ())
    held_out = cases_of(newer, older.ids, plan.keep_reloads, target)
    # Validation knows no unseen item: which items the older part has not seen would give the newer part away.
    data = training_data(replace(older, unseen=Listing()), plan.keep_reloads, target)
    data = replace(data, validation=held_out if target is None else _leaning(newer, older, target, data))
    if data.validation and _has_cases(data):
        scorer = model.fit(data, plan.config, run.share(0.78))
        scored = scorer.unlearned(held_out)
        figures = _validate(plan.model, scorer, replace(data, validation=scored), newer) if len(scored) else None
        warnings = (*warnings, *too_few(len(scored), target))
        if plan.trial:
            log = older
        elif validation is None:
            log, known, update = log.grown_from(older.ids), len(older.sessions), scorer.updater()
            del older, scorer  # whose memory a large log needs back
            data = training_data(log, plan.keep_reloads, target)
            scorer = update(data, known, run.share(0.9))
    else:
        warnings = ("The log is too short to hold any sessions out, so the model was not validated.",)
        data = training_data(log, plan.keep_reloads, target)
        scorer, figures = model.fit(data, plan.config, run), None
    if len(log.sessions.items) > (most := getattr(plan.config, "max_events", np.inf)):
        warnings = (*warnings, f"The network read the newest {most:,} events. Raise max_events to let it read more.")
    if target is not None and not model.learns_target:
        warnings = (*warnings, f"{plan.model} learns all events alike, and is only scored on the target.")

    times = log.sessions.times
    training = Training(
        model=plan.model,
        settings=plan.config.model_dump(mode="json"),
        seed=plan.seed,
        keep_reloads=plan.keep_reloads,
        events=len(log.sessions.items),
        sessions=len(log.sessions),
        items=len(log.ids.items),
        users=len(log.ids.users),
        trained_until=None if times is None else int(times.max()),
        notes=scorer.notes,
        validation=figures,
        warnings=[*capping, *warnings],
        target=target,
    )
    return packaged(scorer, data, log, training, fingerprints)


def training_data(log: Log, keep_reloads: bool, target: str | None) -> TrainingData:
    number = None if target is None else type_in(log, target)
    return TrainingData(log.sessions, log.ids.sizes, keep_reloads, catalogue=log.listing.catalogue, target=number)


def packaged(scorer: Scorer, data: TrainingData, log: Log, training: Training, fingerprints: np.ndarray) -> Recommender:
    """The model around a scorer that last learned `data`, the `training_data` of `log`."""
    offered, unseen = (
        (log.listing, Listing()) if scorer.offers_new_items else ((log.ids.items, log.catalogue), log.unseen)
    )
    items, catalogue = offered
    new_items = len(items) - len(log.ids.items)
    ranker = Ranker(scorer, np.pad(data.item_counts, (0, new_items)), data.keep_reloads, only_new=bool(training.target))
    ids = log.ids._replace(items=items) if new_items else log.ids
    return Recommender(ranker, ids, training, fingerprints, catalogue, log.layout, Memory.of(log), new_items, unseen)


def _has_cases(data: TrainingData) -> bool:
    return any(len(replace(data, sessions=run).cases) for run in data.sessions.runs())


def _leaning(newer: Log, older: Log, target: str, data: TrainingData) -> Cases:
    """The held-out cases to stop, calibrate and train a ranker on. The target's alone would mostly be too few."""
    positions = first_appearances(newer.sessions)
    aimed = aimed_at(newer.sessions, type_in(newer, target))[positions]
    return leaning(Cases(newer.sessions_in(older.ids).before(positions)), aimed, data.target_weight)


def hold_out(log: Log, larger: bool) -> Split:
    return split_newest(log, *(_LEARNED_SLICE if larger else _VALIDATION_SLICE))


def check_trainable(plan: Plan, log: Log) -> None:
    sessions = log.sessions
    if not (sessions.lengths > 1).any():
        raise NextItemError(
            f"None of the log's {len(sessions):,} sessions has two events, so there is no next item to learn. See how "
            "sessions were formed with `nextitem inspect`; name another --session-col, or set a longer --gap."
        )
    if not any(len(run.target_positions(plan.keep_reloads)) for run in sessions.runs()):
        raise NextItemError(
            "Every session stays on one item, so there is no next item to learn. Check the item column with "
            "`nextitem inspect`, or use --keep-reloads to learn reloads."
        )
    if scorer_class(plan.model).needs_users and not len(log.ids.users):
        raise NextItemError(
            f"{plan.model} needs users, and this log has none. Name their column with --user-col, or choose a model "
            "that works from the session alone, such as attention, gru4rec, vstan or covisit."
        )


def _validate(name: str, scorer: Scorer, data: TrainingData, newer: Log) -> dict[str, Any]:
    assert data.validation is not None
    ranker = Ranker(scorer, data.item_counts, data.keep_reloads, only_new=data.target is not None)
    result = measure(ranker, newer, data.validation, Rules())
    metrics = {name: result.metrics}
    for yardstick, label in _YARDSTICKS.items():
        if yardstick != name and not (yardstick == "recent" and ranker.only_new):
            model = scorer_class(yardstick)
            simple = replace(ranker, scorer=model.fit(data, model.Config(), Run()))
            metrics[label] = means(rank_targets(simple, data.validation, Rules()).ranks)
    return {
        "cases": result.cases,
        "unknown_targets": result.unknown_targets,
        "fallback": result.fallback,
        "approximate": result.approximate,
        "metrics": metrics,
    }
