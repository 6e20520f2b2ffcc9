"""What `compare` tells the user."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nextitem.core.tables import Tabulated, data_frame, printable
from nextitem.studies import tables
from nextitem.studies.document import Table, escaped
from nextitem.studies.results import Difference, Entry, Results, Summary

if TYPE_CHECKING:
    import pandas as pd

METRICS = ["hr@20", "mrr@20", "ndcg@20"]
RANKED_BY = "ndcg@20"
COSTS = ("train_seconds", "latency_ms", "peak_memory_mb")
_LEVEL = 0.05


def quoted(label: str) -> str:
    """A label within a sentence."""
    return f"“{label}”" if "," in label else label


@dataclass(frozen=True, repr=False)
class Comparison(Tabulated):
    """`results` has the fields of `results.json`."""

    results: Results
    metric: str = RANKED_BY

    @property
    def ranked(self) -> dict[str, Summary]:
        """The models that finished, by label and best first."""
        finished = [(entry.name, entry.summary) for entry in self.results.entries if entry.summary]
        return dict(sorted(finished, key=lambda pair: -pair[1].metrics[self.metric]))

    @property
    def entries(self) -> dict[str, Entry]:
        """Those of `ranked`, in its order."""
        by_name = {entry.name: entry for entry in self.results.entries}
        return {name: by_name[name] for name in self.ranked}

    @property
    def failed(self) -> dict[str, str]:
        return {entry.name: entry.error for entry in self.results.entries if entry.error}

    def difference(self, name: str, against: str, metric: str | None = None) -> Difference:
        """How far `name` leads, with the p-value before and after the correction for testing all pairs."""
        metric = metric or self.metric
        tests = {(test.name, test.against): test.metrics for test in self.results.tests}
        if (name, against) in tests:
            return tests[name, against][metric]
        found = tests[against, name][metric]
        return found.model_copy(update={"difference": -found.difference})

    def p_against(self, name: str, best: str) -> str:
        return "" if name == best else tables.p_value(self.difference(name, best).corrected)

    @property
    def rivals(self) -> list[str]:
        """The models that the best one may lead only by chance."""
        names = list(self.ranked)
        return [name for name in names[1:] if self.difference(names[0], name).corrected >= _LEVEL]

    @property
    def verdict(self) -> str:
        if len(self.ranked) < 2:
            return ""
        best, second, *_ = self.ranked
        points, rivals = 100 * self.difference(best, second).difference, ", ".join(map(quoted, self.rivals))
        chance = f"Its lead over {rivals} could be chance" if rivals else "That is unlikely to be chance"
        lead = f"{quoted(best)} leads {quoted(second)} by {points:.2f} points of {self.metric.upper()}"
        return printable(f"{lead}. {chance}.")

    @property
    def remarks(self) -> list[str]:
        """How to read the table."""
        notes = []
        if summary := next(iter(self.ranked.values()), None):
            runs = f", from {len(summary.keys)} runs" if len(summary.keys) > 1 else ""
            notes.append(f"In per cent, on {summary.cases:,} test cases of {summary.sessions:,} sessions{runs}.")
        if len(self.ranked) > 1:
            metric = self.metric.upper()
            notes.append(f"p is for {metric} against the first row: paired by session, and corrected for all pairs.")
        for entry in self.results.entries:
            if entry.part_of:
                notes.append(f"{entry.name} was fitted once, as a part of {entry.part_of}, whose time includes it.")
            if entry.summary and "summary" in entry.summary.notes:
                notes.append(printable(f"{entry.name}: {entry.summary.notes['summary']}"))
        return notes

    def to_dict(self) -> dict[str, Any]:
        return self.results.model_dump(mode="json")

    def to_frame(self) -> "pd.DataFrame":
        return data_frame([{"model": name, **found.metrics, **found.measures} for name, found in self.ranked.items()])

    def to_markdown(self) -> str:
        return "\n\n".join([Table("", "", *self._table()).to_markdown(), *map(escaped, self._notes())]) + "\n"

    def _table(self) -> tuple[list[str], list[list[str]]]:
        header = ["model", *(f"{metric.upper()} (95% interval)" for metric in METRICS), "p"]
        best, rows = next(iter(self.ranked), ""), []
        for name, summary in self.ranked.items():
            cells = [f"{tables.per_cent(summary.metrics[key])} ({tables.interval(summary, key)})" for key in METRICS]
            rows.append([name, *cells, self.p_against(name, best), *tables.measures(summary, COSTS)])
        return [*header, *(tables.MEASURES[cost][0] for cost in COSTS)], rows

    def _notes(self) -> list[str]:
        notes = [self.verdict, *self.remarks, tables.machines(self.results.entries)]
        notes += [printable(f"{name} failed: {error}") for name, error in self.failed.items()]
        return list(filter(None, notes))
