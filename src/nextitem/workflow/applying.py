"""Using a trained model on a whole log."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.core.ordering import among
from nextitem.core.progress import Progress, progress_for
from nextitem.core.ranker import Rules
from nextitem.core.results import Written
from nextitem.core.tables import check_table_path, write_table
from nextitem.core.threads import limit_threads
from nextitem.core.vocabulary import UNKNOWN
from nextitem.data.reading import read
from nextitem.evaluation.metrics import CUTOFFS
from nextitem.evaluation.result import Evaluation, cases_of, measure
from nextitem.recommender import Recommender, checked_k
from nextitem.workflow.targets import checked_target, too_few


def evaluate(
    model: Recommender,
    log: Any,
    *,
    exclude_seen: bool = False,
    later_history: bool = False,
    depth: int = CUTOFFS[-1],
    threads: int | None = None,
    progress: bool | Progress = False,
) -> Evaluation:
    """Scores every prefix of every session in `log` against the whole catalogue, less the sessions trained on.

    The result's `ranks` holds each case's rank, down to `depth`. A user's history is their sessions in the training
    log; `later_history` adds those of `log` that ended before the session being scored began.
    """
    depth = max(checked_k(depth), CUTOFFS[-1])
    with limit_threads(threads):
        whole = read(log, like=model.layout)
        if target := model.training.target:
            checked_target(whole, target, "the log to evaluate")
        trained_on = among(whole.fingerprints(), model.fingerprints)
        unseen = whole.take(np.flatnonzero(~trained_on)) if trained_on.any() else whole
        cases = cases_of(unseen, model.ids, model.training.keep_reloads, target)
        skipped = int(trained_on.sum())
        if not len(cases):
            raise NextItemError(
                f"The model trained on {skipped:,} of this log's {len(trained_on):,} sessions, and that leaves nothing "
                "to predict. Evaluate on later events, or see the validation figures that `train` printed."
                if skipped
                else "No session of this log moves on to a second item, so there is nothing to predict. See how "
                "sessions were formed with `nextitem inspect`."
            )
        with progress_for(progress).task("Evaluating", len(cases)) as advance:
            rules = Rules(exclude_seen, later_history=later_history)
            result = measure(model.ranker, unseen, cases, rules, depth, advance)
    return replace(result, skipped_sessions=skipped, warnings=_doubts(model, unseen, result))


def _doubts(model: Recommender, log: Log, result: Evaluation) -> list[str]:
    doubts = too_few(result.cases, model.training.target)
    times, until = log.sessions.times, model.training.trained_until
    if times is not None and until is not None and (early := int((times[log.sessions.offsets[:-1]] < until).sum())):
        doubts.append(f"{early:,} sessions begin before the training log ends, which can flatter the model.")
    if result.unknown_targets > 0.5:
        doubts.append("Most targets are unknown to the model. Check that both logs use the same kind of item id.")
    if result.sessions < 30:
        doubts.append(f"Only {result.sessions} sessions were scored, so even the intervals are rough.")
    return doubts


def recommend_sessions(
    model: Recommender,
    log: Any,
    k: int = 20,
    *,
    exclude_seen: bool = False,
    threads: int | None = None,
    ray: str | None = None,
    **rules: Any,
) -> pa.Table:
    """The best `k` items after each session's last event, as an Arrow table: session_id, item_id, score, rank.

    `ray` is the address of a Ray cluster to do the work, or "local". `threads` is then for each of its workers.
    """
    with limit_threads(threads), _ranking(model, ray, threads) as rank:
        log = read(log, like=model.layout)
        return model.recommend_batches(log, k, exclude_seen, ranked_by=rank, **rules).read_all()


def write_recommendations(
    model: Recommender,
    log: Any,
    path: str | os.PathLike[str],
    k: int = 20,
    *,
    exclude_seen: bool = False,
    threads: int | None = None,
    ray: str | None = None,
    **rules: Any,
) -> Written:
    """`recommend_sessions` into a CSV or Parquet file, in flat memory."""
    check_table_path(path)
    with limit_threads(threads), _ranking(model, ray, threads) as rank:
        log = read(log, like=model.layout)
        rows = write_table(model.recommend_batches(log, k, exclude_seen, ranked_by=rank, **rules), path)
    unknown = int((model.ids.items.encode(log.ids.items.ids) == UNKNOWN).sum())
    return Written(os.fspath(path), rows, len(log.sessions), unknown)


@contextmanager
def _ranking(model: Recommender, ray: str | None, threads: int | None) -> Iterator[Callable[..., Any]]:
    if ray is None:
        yield model.ranker.rank_in_batches
        return
    from nextitem.workflow.cluster import check_cluster, cluster_at
    from nextitem.workflow.scattering import rank_on

    check_cluster(ray, model=model.training.model)
    with cluster_at(ray, threads) as cluster:
        yield partial(rank_on, cluster, model)
