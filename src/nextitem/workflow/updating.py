"""`update`: learn a newer log from a warm start, and check the result before anyone uses it."""

import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.files import check_writable
from nextitem.core.log import Log
from nextitem.core.ordering import among
from nextitem.core.progress import Progress, progress_for
from nextitem.core.ranker import Rules
from nextitem.core.scorer import Run
from nextitem.core.tables import data_frame, text_table
from nextitem.core.threads import limit_threads
from nextitem.data.reading import read
from nextitem.evaluation.metrics import gains, means, rank_targets
from nextitem.evaluation.paired import paired_p
from nextitem.evaluation.result import cases_of
from nextitem.recommender import Recommender
from nextitem.workflow.ageing import still_kept, with_periods
from nextitem.workflow.forgetting import without_sessions_of
from nextitem.workflow.merging import merge
from nextitem.workflow.relearning import memory_of, relearned
from nextitem.workflow.restocking import with_listing
from nextitem.workflow.training import deadline_after
from nextitem.workflow.versions import holding, replace_keeping_previous

if TYPE_CHECKING:
    import pandas as pd

_SLICE_SHARE, _WANTED_SLICE, _LARGEST_SLICE = 0.1, 2000, 20_000  # of the new events, and in events
_LEAST_CASES = 50
_CLEAR_LOSS, _LEVEL = 0.02, 0.05
_STRANGE_SHARE = 0.5


@dataclass(frozen=True, repr=False)
class Update:
    model: Recommender
    new_events: int
    skipped: dict[str, int]  # the log's other events, by reason
    new_items: int = 0
    new_users: int = 0
    faded_events: int = 0
    expired_items: int = 0  # in all, and not only by this update
    check: dict[str, Any] | None = None  # "cases", the metrics "before" and "after", and the "p" of their difference
    warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "model"}

    def to_frame(self) -> "pd.DataFrame":
        return data_frame([{"model": name, **self.check[name]} for name in ("before", "after") if self.check])

    def __repr__(self) -> str:
        lines = [
            f"Learned {self.new_events:,} events, with {self.new_items:,} new items and {self.new_users:,} new users. "
            f"{self.faded_events:,} old events were let go, and {self.expired_items:,} items are expired."
            if self.new_events
            else "The log holds no event that is new to the model."
        ]
        lines += [f"Skipped {count:,} events: {reason}." for reason, count in self.skipped.items()]
        if self.check:
            shown = ("hr@20", "mrr@20", "ndcg@20")
            rows = [[name, *(f"{self.check[name][key]:.2%}" for key in shown)] for name in ("before", "after")]
            lines += ["", f"On the newest {self.check['cases']:,} cases, before either model had learned them:"]
            lines.append(text_table(["model", *map(str.upper, shown)], rows, "<>>>"))
        return "\n".join(lines)


def update(
    model: Recommender | str | os.PathLike[str],
    log: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    keep: str | None = None,
    expire_after: str | None = None,
    force: bool = False,
    time_budget: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    progress: bool | Progress = True,
    **reading: Any,
) -> Update:
    """Learns those events of `log` that the model lacks. The result's `model` is the new one.

    A file is replaced, and its previous model kept beside it, unless `out` names another. Sessions older than `keep`
    are let go, and items with no event for `expire_after` are no longer listed; the model remembers both. Unless
    `force` is set, a model that does clearly worse on the newest sessions is refused with a NextItemError.
    """
    if out is not None:
        check_writable(out, inputs=[os.fspath(log) if isinstance(log, str | os.PathLike) else None])
    if not isinstance(model, Recommender):
        options: dict[str, Any] = {
            "keep": keep,
            "expire_after": expire_after,
            "force": force,
            "time_budget": time_budget,
        }
        in_place = out is None or Path(out).resolve() == Path(model).resolve()
        with holding(model) as current:
            options |= {"out": None if in_place else out, "threads": threads, "device": device, "progress": progress}
            result = update(current, log, **options, **reading)
            if in_place and result.new_events:
                replace_keeping_previous(model, result.model)
            elif in_place and result.model is not current:
                result.model.save(model)
        return result
    with limit_threads(threads):
        run = Run(model.training.seed, device, progress_for(progress), deadline_after(time_budget))
        newer = read(log, like=model.layout, **reading)
        result = _learn(model, newer, keep, expire_after, force, run)
    if not result.new_events and reading.get("catalogue") is not None:
        result = replace(result, model=with_listing(model, newer.listing))
    if out is not None:
        result.model.save(out)
    return replace(result, warnings=[*newer.messages, *result.warnings])


def _learn(model: Recommender, whole: Log, keep: str | None, expire_after: str | None, force: bool, run: Run) -> Update:
    before, old_ids = with_periods(memory_of(model), keep, expire_after), model.learned_ids
    allowed = without_sessions_of(whole, before.forgotten)
    fingerprints = allowed.fingerprints() if len(allowed.sessions) else model.fingerprints[:0]
    unlearned = ~among(fingerprints, model.fingerprints)
    log = allowed.take(np.flatnonzero(unlearned))
    events = [len(each.sessions.items) for each in (whole, allowed, log)]
    merged = merge(before, old_ids, log) if len(log.sessions) else None
    skipped = {"of forgotten users": events[0] - events[1]}
    skipped["already learned"] = events[1] - events[2] + (merged.repeated if merged else 0)
    new_events, skipped = events[0] - sum(skipped.values()), {name: n for name, n in skipped.items() if n}
    if merged is None or not new_events:
        return Update(model, 0, skipped)

    kept = still_kept(merged.memory)
    memory, ids, listing = merged.memory.take(np.flatnonzero(kept)), merged.ids, allowed.listing.over(model.listing)
    known, first_new = int(kept[: merged.known].sum()), int(kept[: merged.first_new].sum())

    def taught(start: Recommender, known: int, stop: int, run: Run) -> Recommender:
        sessions = memory.take(np.arange(stop))
        return relearned(start, sessions, ids, listing, lambda data: start.ranker.scorer.update(data, known, run))

    cut = _slice_start(memory.sessions.offsets, first_new)
    newest = Log(memory.sessions.take(np.arange(cut, len(memory.sessions))), ids, np.empty(0, object))
    check, warnings, candidate = None, list(merged.messages), model
    if cut > known and len(cases_of(newest, ids, model.training.keep_reloads, model.training.target)) >= _LEAST_CASES:
        candidate, known = taught(model, known, cut, run.share(0.75)), cut
        check = _compare(model, candidate, newest)
        warnings += _judge(model, check, force)
    else:
        warnings.append("The log has too few new sessions to check the update on.")
    final = taught(candidate, known, len(memory.sessions), run)
    offered = final.ranker.offered
    return Update(
        replace(final, fingerprints=np.append(model.fingerprints, fingerprints[unlearned])),
        new_events,
        skipped,
        new_items=len(ids.items) - len(old_ids.items),
        new_users=len(ids.users) - len(old_ids.users),
        faded_events=int(merged.memory.sessions.lengths[~kept].sum()),
        expired_items=0 if offered is None else int((~offered).sum()),
        check=check,
        warnings=warnings,
    )


def _slice_start(offsets: np.ndarray, first_new: int) -> int:
    """Where the sessions begin that are held out for the check."""
    events = offsets[-1] - offsets[first_new]
    held_out = min(max(_SLICE_SHARE * events, min(events / 2, _WANTED_SLICE)), _LARGEST_SLICE)
    return int(offsets.searchsorted(offsets[-1] - held_out))


def _compare(before: Recommender, after: Recommender, newest: Log) -> dict[str, Any]:
    ranks = []
    for model in (before, after):
        cases = cases_of(newest, model.ids, model.training.keep_reloads, model.training.target)
        ranks.append(rank_targets(model.ranker, cases, Rules()).ranks)
    p = paired_p(gains(ranks[1], "ndcg@20") - gains(ranks[0], "ndcg@20"), cases.prefixes.rows)
    return {"cases": len(cases), "before": means(ranks[0]), "after": means(ranks[1]), "p": p}


def _judge(model: Recommender, check: dict[str, Any], force: bool) -> list[str]:
    before, after = check["before"]["ndcg@20"], check["after"]["ndcg@20"]
    if after < before * (1 - _CLEAR_LOSS) and check["p"] < _LEVEL:
        verdict = (
            f"The updated model does clearly worse on the newest {check['cases']:,} cases: NDCG@20 {after:.2%} against "
            f"{before:.2%} (p = {check['p']:.1g})."
        )
        if not force:
            raise NextItemError(
                f"{verdict} The model was left as it is. Look for bots or broken tracking with `nextitem inspect`, "
                "give a longer --keep or --expire-after, or insist with --force."
            )
        return [verdict]
    validation = model.training.validation
    usual = validation["metrics"][model.training.model]["ndcg@20"] if validation else 0
    if after < _STRANGE_SHARE * usual:
        return [
            f"NDCG@20 is {after:.2%} on the newest sessions, and was {usual:.2%} in training. Check that the new log "
            "has the same ids and order; `nextitem rollback` undoes this update."
        ]
    return []
