"""Scoring another system's table of recommendations on our cases."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.ragged import offsets_of
from nextitem.core.tables import html_table, text_table
from nextitem.core.vocabulary import UNKNOWN, Vocabulary
from nextitem.data import names
from nextitem.data.columns import listing
from nextitem.data.events import check_malformed, scan
from nextitem.data.options import ReadOptions
from nextitem.data.sources import open_table
from nextitem.data.sources.table import Table
from nextitem.data.sql import as_number
from nextitem.data.texts import Texts
from nextitem.evaluation.metrics import CUTOFFS, METRICS, MISS, gains
from nextitem.evaluation.paired import paired_p
from nextitem.evaluation.result import CaseRanks, Evaluation, summarise
from nextitem.workflow.cases import case_ids

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class TableEvaluation:
    """Another system's figures, beside our model's on the same cases."""

    table: Evaluation
    model: Evaluation
    p: dict[str, float]  # of each metric's difference, paired by session

    def to_dict(self) -> dict[str, Any]:
        return self.table.to_dict() | {"model": self.model.to_dict(), "p": self.p}

    def to_frame(self) -> "pd.DataFrame":
        return self.table.to_frame().assign(model=list(self.model.metrics.values()), p=list(self.p.values()))

    def __repr__(self) -> str:
        header, rows, notes = self._shown()
        return "\n".join([text_table(header, rows, "<>>>>>"), "", *notes])

    def _repr_html_(self) -> str:
        return html_table(*self._shown())

    def _shown(self) -> tuple[list[str], list[list[str]], list[str]]:
        rows = []
        for name, theirs in self.table.metrics.items():
            ours, interval = self.model.metrics[name], "{:.2%} to {:.2%}".format(*self.table.intervals[name])
            lead, p = f"{100 * (theirs - ours):+.2f}", f"{self.p[name]:.2g}"
            rows.append([name.upper(), f"{theirs:.2%}", interval, f"{ours:.2%}", lead, p])
        note = f"On {self.table.cases:,} cases of {self.table.sessions:,} sessions. p is paired by session."
        return ["", "the table", "95% interval", "the model", "difference", "p"], rows, [note]


class _Rows(NamedTuple):
    """The rows of a table, case by case and best first."""

    cases: np.ndarray
    items: np.ndarray  # those of the log under its numbers, and then any others
    ranks: np.ndarray  # from 1, where the table gives them, or else 0


def evaluate_table(table: Any, like: Evaluation) -> TableEvaluation:
    """Scores another system's recommendations on the cases of `like`, under the same rules.

    `table` is a file or a data frame with `case_id` (or `session_id` and `position`), `item_id`, and `rank` or `score`.
    """
    scored, warnings = like.ranks, list[str]()
    rows = _read(table, scored, warnings)
    prefixes, events = scored.cases.prefixes, scored.log.sessions.items
    pairs = rows.cases.astype(np.int64) << 32 | rows.items
    is_first = np.zeros(len(pairs), bool)
    is_first[np.unique(pairs, return_index=True)[1]] = True
    is_barred = is_first & _is_barred(rows, scored)
    kept = is_first & ~is_barred
    starts, left_out = np.searchsorted(rows.cases, rows.cases), offsets_of(~kept)
    listed_at = np.maximum(np.arange(len(kept)) - starts + 1, rows.ranks)  # a table may skip ranks, or tie them
    places = listed_at - (left_out[:-1] - left_out[starts])

    ranks, hits = np.full(len(prefixes), MISS, np.int32), kept & (rows.items == events[prefixes.ends][rows.cases])
    ranks[rows.cases[hits]] = places[hits]
    counts = {
        "rows repeat an item within their case, and were left out": (~is_first).sum(),
        "rows list an item that the model may not recommend there either, and were left out": is_barred.sum(),
        "cases have no row, and count as misses": len(prefixes) - len(np.unique(rows.cases)),
        "targets that the model's training log lacks were found. Check that the system did not train on this log": (
            (ranks != MISS) & (scored.cases.targets == UNKNOWN)
        ).sum(),
    }
    warnings += [f"{count:,} {what}." for what, count in counts.items() if count]
    shown = rows.items[kept & (places <= CUTOFFS[-1])]
    coverage = np.isin(np.arange(len(scored.log.ids.items)), shown).mean()
    result = replace(summarise(replace(scored, ranks=ranks), coverage, 0.0), skipped_sessions=like.skipped_sessions)
    p = {metric: paired_p(gains(ranks, metric) - gains(scored.ranks, metric), scored.sessions) for metric in METRICS}
    return TableEvaluation(replace(result, warnings=warnings), like, p)


def _is_barred(rows: _Rows, scored: CaseRanks) -> np.ndarray:
    prefixes, sessions = scored.cases.prefixes, scored.log.sessions
    ends = prefixes.ends[rows.cases]
    if not scored.exclude_seen:
        return (rows.items == sessions.items[ends - 1]) & (not scored.keep_reloads)
    owners = np.arange(len(sessions), dtype=np.int64).repeat(sessions.lengths)
    visits, first_positions = np.unique(owners << 32 | sessions.items, return_index=True)
    wanted = prefixes.rows[rows.cases].astype(np.int64) << 32 | rows.items
    found = np.searchsorted(visits, wanted).clip(max=len(visits) - 1)
    return (visits[found] == wanted) & (first_positions[found] < ends)


def _read(source: Any, scored: CaseRanks, warnings: list[str]) -> _Rows:
    options, ours = ReadOptions(), Vocabulary(case_ids(scored))
    with open_table(source, options, catalogue=True) as table:
        rank, score = (names.spelled(name, table.types) for name in ("rank", "score"))
        order = f"coalesce({as_number(table.text(column))}, 'nan')" if (column := rank or score) else "0"
        texts, numbers = scan(table, _expressions(table), {"order": order})
        warnings += check_malformed(table.malformed(), len(numbers["order"]), options)
    known = scored.log.ids.items
    everything = known.extended(filter(None, texts["item"].values.to_pylist()))
    cases, items = _encoded(texts["case"], ours), _encoded(texts["item"], everything)
    order = numbers["order"].astype(float) * (1 if rank else -1)
    if (cases == UNKNOWN).all():
        raise NextItemError(
            f"No row of the table belongs to a case. Cases have ids such as {ours.ids[0]!r}: write them out with "
            "`evaluate --cases FILE`, and give each one's recommendations under its case_id."
        )
    if not ((items != UNKNOWN) & (items < len(known))).any():
        raise NextItemError(f"The table has none of the log's items, such as {known.ids[0]!r}. Spell them as there.")
    if (unordered := np.isnan(order) & (items != UNKNOWN)).any() or (rank and np.nanmin(order) < 0):
        row = np.flatnonzero(unordered if unordered.any() else order < 0)[0] + 1
        raise NextItemError(f"Row {row:,} of the table has no usable {column!r}. Give each row a number there.")
    usable = np.flatnonzero((cases != UNKNOWN) & (items != UNKNOWN))
    if unusable := len(cases) - len(usable):
        warnings.append(f"{unusable:,} rows have no item, or belong to none of the cases, and were left out.")
    usable = usable[np.lexsort((order[usable], cases[usable]))]
    ranks = np.ceil(order[usable] + (np.nanmin(order) == 0)).clip(max=2**30) if rank else np.zeros(len(usable))
    return _Rows(cases[usable], items[usable], ranks.astype(np.int64))


def _expressions(table: Table) -> dict[str, str]:
    case, session, position = (names.spelled(name, table.types) for name in ("case_id", "session_id", "position"))
    items = names.matches(table.types, names.USUAL["item"])
    if not items or not (case or session):
        raise NextItemError(
            "A table of recommendations needs the columns case_id and item_id, and rank or score, with a row for each "
            f"recommended item. {listing(table)}"
        )
    parts = [case] if case else filter(None, (session, position))
    return {"case": " || '#' || ".join(f"trim({table.text(part)})" for part in parts), "item": table.text(items[0][0])}


def _encoded(texts: Texts, vocabulary: Vocabulary) -> np.ndarray:
    return np.append(vocabulary.encode(texts.values.to_pylist()), np.int32(UNKNOWN))[texts.codes]
