"""What `compare` tells the user."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nextitem.core.tables import data_frame, printable, text_table
from nextitem.studies import tables
from nextitem.studies.results import Difference, Results, Summary

if TYPE_CHECKING:
    import pandas as pd

METRICS = ["hr@20", "mrr@20", "ndcg@20"]
RANKED_BY = "ndcg@20"
_COSTS = ("train_seconds", "latency_ms", "peak_memory_mb")
_LEVEL = 0.05


@dataclass(frozen=True, repr=False)
class Comparison:
    """`results` has the fields of `results.json`."""

    results: Results

    @property
    def ranked(self) -> dict[str, Summary]:
        """The models that finished, by label and best first."""
        finished = [(entry.name, entry.summary) for entry in self.results.entries if entry.summary]
        return dict(sorted(finished, key=lambda pair: -pair[1].metrics[RANKED_BY]))

    @property
    def failed(self) -> dict[str, str]:
        return {entry.name: entry.error for entry in self.results.entries if entry.error}

    def difference(self, name: str, against: str, metric: str = RANKED_BY) -> Difference:
        """How far `name` leads, with the p-value before and after the correction for testing all pairs."""
        tests = {(test.name, test.against): test.metrics for test in self.results.tests}
        if (name, against) in tests:
            return tests[name, against][metric]
        found = tests[against, name][metric]
        return found.model_copy(update={"difference": -found.difference})

    @property
    def verdict(self) -> str:
        if len(self.ranked) < 2:
            return ""
        best, *others = self.ranked
        lead = self.difference(best, others[0])
        rivals = [name for name in others if self.difference(best, name).corrected >= _LEVEL]
        chance = f"Its lead over {', '.join(rivals)} could be chance" if rivals else "That is unlikely to be chance"
        return printable(f"{best} leads {others[0]} by {100 * lead.difference:.2f} points of NDCG@20. {chance}.")

    def to_dict(self) -> dict[str, Any]:
        return self.results.model_dump(mode="json")

    def to_frame(self) -> "pd.DataFrame":
        return data_frame([{"model": name, **found.metrics, **found.measures} for name, found in self.ranked.items()])

    def to_markdown(self) -> str:
        return "\n\n".join([tables.markdown_table(*self._table()), *map(tables.escaped, self._notes())]) + "\n"

    def __repr__(self) -> str:
        header, rows = self._table()
        return "\n".join([text_table(header, rows, "<" + ">" * (len(header) - 1)), "", *self._notes()])

    def _table(self) -> tuple[list[str], list[list[str]]]:
        header = ["model", *(f"{metric.upper()} (95% interval)" for metric in METRICS), "p"]
        best, rows = next(iter(self.ranked), ""), []
        for name, summary in self.ranked.items():
            cells = [f"{tables.per_cent(summary.metrics[key])} ({tables.interval(summary, key)})" for key in METRICS]
            p = "" if name == best else tables.p_value(self.difference(name, best).corrected)
            rows.append([name, *cells, p, *tables.measures(summary, _COSTS)])
        return [*header, *(tables.MEASURES[cost][0] for cost in _COSTS)], rows

    def _notes(self) -> list[str]:
        notes = [self.verdict]
        if summary := next(iter(self.ranked.values()), None):
            seeds = f", averaged over {len(summary.keys)} seeds" if len(summary.keys) > 1 else ""
            notes.append(f"In per cent, on {summary.cases:,} test cases of {summary.sessions:,} sessions{seeds}.")
        if len(self.ranked) > 1:
            notes.append("p is for NDCG@20 against the first row: paired by session, and corrected for all pairs.")
        notes.append(tables.machines(self.results.entries))
        notes += [printable(f"{name} failed: {error}") for name, error in self.failed.items()]
        return list(filter(None, notes))
