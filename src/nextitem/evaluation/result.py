"""Scoring a ranker on a log, and the result."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nextitem.core.aim import target_positions
from nextitem.core.log import Ids, Log
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.results import describe_gaps
from nextitem.core.sessions import Cases
from nextitem.core.tables import data_frame, html_table, text_table
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.intervals import intervals
from nextitem.evaluation.metrics import CUTOFFS, METRICS, MISS, gains, means, rank_targets

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@dataclass(frozen=True, eq=False)
class CaseRanks:
    """Each case of a log, in order, with the rank of its target."""

    log: Log
    cases: Cases
    ranks: np.ndarray  # [cases] from 1, or MISS
    repeats: np.ndarray  # [cases] whether the target occurred earlier in its session
    keep_reloads: bool = False
    exclude_seen: bool = False

    @property
    def sessions(self) -> np.ndarray:
        return self.cases.prefixes.rows

    def to_table(self) -> "pa.Table":
        """`position` is the target's place in its session, from 1. `rank` is null where the list did not hold it."""
        import pyarrow as pa

        prefixes = self.cases.prefixes
        return pa.table(
            {
                "session_id": pa.array(self.log.session_ids[prefixes.rows], pa.string()),
                "position": prefixes.ends - prefixes.starts + 1,
                "item_id": pa.array(self.log.ids.items.ids, pa.string()).take(self.log.sessions.items[prefixes.ends]),
                "repeat": self.repeats,
                "rank": pa.array(self.ranks, mask=self.ranks == MISS),
            }
        )


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """All figures are fractions."""

    cases: int
    sessions: int
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # 95%, by resampling sessions
    coverage: float  # of the model's items that were in any top 20
    unknown_targets: float  # of cases whose target training never saw; a miss unless its attributes are known
    fallback: float  # of cases answered by popularity alone
    by_target: dict[str, dict[str, Any]]  # "cases" and "metrics" of the "repeat" and the "new" targets
    ranks: CaseRanks
    skipped_sessions: int = 0  # left out because the model trained on them
    warnings: list[str] = field(default_factory=list)
    approximate: bool = False  # whether candidates came from an index, which can miss some of the best

    def to_dict(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "ranks"}

    def to_frame(self) -> "pd.DataFrame":
        rows = [
            {"metric": name, "value": value, "low": self.intervals[name][0], "high": self.intervals[name][1]}
            for name, value in self.metrics.items()
        ]
        return data_frame(rows)

    def __repr__(self) -> str:
        header, rows, notes = self._shown()
        return "\n".join([text_table(header, rows, "<" + ">" * (len(header) - 1)), "", *notes])

    def _repr_html_(self) -> str:
        return html_table(*self._shown())

    def _shown(self) -> tuple[list[str], list[list[str]], list[str]]:
        header = ["", "all", "95% interval", *(f"{kind} targets" for kind in self.by_target)]
        rows: list[list[str]] = [
            ["cases", f"{self.cases:,}", "", *(f"{part['cases']:,}" for part in self.by_target.values())]
        ]
        for name, value in self.metrics.items():
            parts = (f"{part['metrics'][name]:.2%}" for part in self.by_target.values())
            rows.append([name.upper(), f"{value:.2%}", "{:.2%} to {:.2%}".format(*self.intervals[name]), *parts])
        lines = [
            f"Sessions: {self.sessions:,}. Items shown in some top 20: {self.coverage:.1%}.",
            describe_gaps(self.unknown_targets, self.fallback, self.approximate),
        ]
        if self.skipped_sessions:
            lines.append(f"Skipped {self.skipped_sessions:,} sessions that the model trained on.")
        return header, rows, lines


def cases_of(log: Log, ids: Ids, keep_reloads: bool, target: str | None = None) -> Cases:
    """A log's cases under a model's vocabularies. Reloads are found first, while unknown items can be told apart."""
    return Cases(log.sessions_in(ids).before(target_positions(log, keep_reloads, target)))


def measure(
    ranker: Ranker,
    log: Log,
    cases: Cases,
    rules: Rules,
    depth: int = CUTOFFS[-1],
    advance: Callable[[int], None] = lambda amount: None,
) -> Evaluation:
    ranks, fell_back, exposure = rank_targets(ranker, cases, rules, depth, advance)
    repeats = log.sessions.repeats()[cases.prefixes.ends]
    scored = CaseRanks(log, cases, ranks, repeats, ranker.keep_reloads, rules.exclude_seen or ranker.only_new)
    result = summarise(scored, (exposure > 0).mean(), fell_back.mean())
    unknown = float(never_seen(cases, ranker.item_counts).mean())
    return replace(result, unknown_targets=unknown, approximate=ranker.scorer.approximate)


def never_seen(cases: Cases, item_counts: np.ndarray) -> np.ndarray:
    """[cases] whether training had no event on the target, which the model may still know from its catalogue."""
    return (cases.targets == UNKNOWN) | (item_counts[cases.targets] == 0)


def summarise(scored: CaseRanks, coverage: float, fallback: float) -> Evaluation:
    cases, ranks, repeats, sessions = scored.cases, scored.ranks, scored.repeats, scored.sessions
    bounds = intervals((gains(ranks, metric) for metric in METRICS), sessions)
    return Evaluation(
        cases=len(cases),
        sessions=len(np.unique(sessions)),
        metrics=means(ranks),
        intervals=dict(zip(METRICS, bounds, strict=True)),
        coverage=float(coverage),
        unknown_targets=float((cases.targets == UNKNOWN).mean()),
        fallback=float(fallback),
        by_target={
            kind: {"cases": int(chosen.sum()), "metrics": means(ranks[chosen])}
            for kind, chosen in (("repeat", repeats), ("new", ~repeats))
            if chosen.any()
        },
        ranks=scored,
    )
