"""From a log to a model: fit on the older sessions, check on the newest, and then learn those too."""

import os
import time
from dataclasses import replace
from typing import Any

from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.core.progress import Progress, progress_for
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.results import Training
from nextitem.core.scorer import Run, Scorer, TrainingData
from nextitem.core.threads import limit_threads
from nextitem.data.cleaning import cap_sessions
from nextitem.data.datasets.names import own_validation
from nextitem.data.options import microseconds_in
from nextitem.evaluation.metrics import means, rank_targets
from nextitem.evaluation.result import cases_of, measure
from nextitem.evaluation.split import split_newest
from nextitem.recommender import Recommender
from nextitem.registry import scorer_class
from nextitem.workflow.plan import Plan, make_plan

_VALIDATION_SLICE = (0.1, 40_000)  # a share of the events, and the most of them
_LEARNED_SLICE = (0.15, 90_000)
_YARDSTICKS = {"pop": "pop", "recent": "recently viewed"}


def train(
    log: Any,
    model: str | None = None,
    *,
    seed: int | None = None,
    keep_reloads: bool | None = None,
    config: str | os.PathLike[str] | None = None,
    time_budget: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    progress: bool | Progress = True,
    **settings: Any,
) -> Recommender:
    """Trains a model on `log`, which is a `Log` or anything that `read` takes.

    `settings` are those that `nextitem.models()` lists, such as `epochs=5, scl={"weight": 10}`. `config` names a TOML
    file of settings, and of `model`, `seed` and `keep_reloads`; arguments win over it. The result's `training` holds
    the validation figures. With a `time_budget` such as "5m", networks train less, so as to end in about that time.
    """
    from nextitem.data.reading import read  # here, so that a study's workers do without DuckDB

    deadline = deadline_after(time_budget)
    plan = make_plan(config, {"model": model, "seed": seed, "keep_reloads": keep_reloads}, settings, log)
    with limit_threads(threads):
        return follow_plan(plan, read(log), Run(plan.seed, device, progress_for(progress), deadline))


def deadline_after(time_budget: str | None) -> float | None:
    try:
        return None if time_budget is None else time.monotonic() + microseconds_in(str(time_budget)) / 1e6
    except ValueError as error:
        raise NextItemError(f"The time budget cannot be {time_budget!r}: {error}.") from None


def follow_plan(plan: Plan, log: Log, run: Run, validation: Log | None = None) -> Recommender:
    """With a `validation` log of its own, which only chooses and is never learned, nothing is held out of `log`."""
    model = scorer_class(plan.model)
    fingerprints = log.fingerprints()  # of whole sessions, which is how `evaluate` will meet them
    log, capping = cap_sessions(log)
    _check_trainable(plan, log)
    validation = None if model.learns_held_out else validation or own_validation(log)
    share, events = _LEARNED_SLICE if model.learns_held_out else _VALIDATION_SLICE
    older, newer, warnings = split_newest(log, share, events) if validation is None else (log, validation, ())
    held_out = cases_of(newer, older.ids, plan.keep_reloads)
    data = TrainingData(older.sessions, older.ids.sizes, plan.keep_reloads, held_out)
    if len(held_out) and len(data.cases):
        scorer = model.fit(data, plan.config, run.share(0.78))
        figures = _validate(plan.model, scorer, replace(data, validation=scorer.unlearned(held_out)), newer)
        if validation is None:
            log = log.grown_from(older.ids)
            data = TrainingData(log.sessions, log.ids.sizes, plan.keep_reloads)
            scorer = scorer.update(data, len(older.sessions), run.share(0.9))
    else:
        warnings = ("The log is too short to hold any sessions out, so the model was not validated.",)
        data = TrainingData(log.sessions, log.ids.sizes, plan.keep_reloads)
        scorer, figures = model.fit(data, plan.config, run), None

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
    )
    ranker = Ranker(scorer, data.item_counts, plan.keep_reloads)
    return Recommender(ranker, log.ids, training, fingerprints, log.catalogue, log.layout)


def _check_trainable(plan: Plan, log: Log) -> None:
    sessions = log.sessions
    if not (sessions.lengths > 1).any():
        raise NextItemError(
            f"None of the log's {len(sessions):,} sessions has two events, so there is no next item to learn. See how "
            "sessions were formed with `nextitem inspect`; name another --session-col, or set a longer --gap."
        )
    if not len(sessions.target_positions(plan.keep_reloads)):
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
    ranker = Ranker(scorer, data.item_counts, data.keep_reloads)
    result = measure(ranker, newer, data.validation, Rules())
    metrics = {name: result.metrics}
    for yardstick, label in _YARDSTICKS.items():
        if yardstick != name:
            model = scorer_class(yardstick)
            simple = replace(ranker, scorer=model.fit(data, model.Config(), Run()))
            metrics[label] = means(rank_targets(simple, data.validation, Rules()).ranks)
    return {
        "cases": result.cases,
        "unknown_targets": result.unknown_targets,
        "fallback": result.fallback,
        "metrics": metrics,
    }
