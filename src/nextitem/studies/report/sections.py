"""What the report says about models that were scored on the same cases."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nextitem.studies import breakdowns, tables
from nextitem.studies.document import Picture, Section, Table
from nextitem.studies.jobs import Runs
from nextitem.studies.leaderboard import COSTS, METRICS, Comparison, quoted
from nextitem.studies.report.charts import Charts
from nextitem.studies.results import Entry, Summary

_GROUPINGS = {
    "session length": "By the session's length in events",
    "prefix length": "By the number of events seen so far",
    "popularity": "By the target's popularity in training",
    "target": "Repeat and new targets",
    "user": "Known and new users",
}
_SPREAD = {"coverage": "coverage, %", "popularity": "popularity bias, %", "diversity": "diversity, %"}


@dataclass(frozen=True)
class Standings:
    """One comparison as sections. The names of its files start with `prefix`."""

    comparison: Comparison
    runs: Runs
    prefix: str = ""
    most_spaces: int = 6  # pictures of item spaces, which take up to 90 kB each

    @cached_property
    def ranked(self) -> dict[str, Summary]:
        return self.comparison.ranked

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return self.comparison.entries

    @cached_property
    def charts(self) -> Charts:
        return Charts(self.ranked, self._grouped_metric, self.prefix)

    @cached_property
    def networks(self) -> dict[str, Summary]:
        """One that is part of another model stands for both."""
        wholes = {entry.part_of for entry in self.entries.values()}
        return {name: each for name, each in self.ranked.items() if each.notes.get("curve") and name not in wholes}

    @property
    def _grouped_metric(self) -> str:
        return self.comparison.metric if self.comparison.metric in breakdowns.METRICS else breakdowns.METRICS[-1]

    def answer(self) -> list[str]:
        (best, ours), *others = self.ranked.items()
        hit_rate = f"{ours.metrics['hr@20']:.1%} of {ours.cases:,} cases"
        found = f"{quoted(best)} has the next item among its first 20 in {hit_rate}"
        if not others:
            return [f"{found}. There is no other model to set it against."]
        runner_up, theirs = others[0]
        words = [f"{found}, and {quoted(runner_up)} in {theirs.metrics['hr@20']:.1%}.", self.comparison.verdict]
        quickest = min([best, *self.comparison.rivals], key=lambda name: self.ranked[name].measures["train_seconds"])
        if (cost := self.ranked[quickest].measures["train_seconds"]) < 0.5 * ours.measures["train_seconds"]:
            words.append(
                f"If cost matters, take {quoted(quickest)}: it trains in {cost:,.1f} s, against "
                f"{ours.measures['train_seconds']:,.1f} s."
            )
        return words

    def oddities(self) -> Iterator[str]:
        summary = next(iter(self.ranked.values()))
        if unknown := summary.measures["unknown_targets"]:
            yield f"{unknown:.1%} of the targets are items that training never saw. Only a catalogue can reach those."
        if repeats := summary.by["target"].get("repeat"):
            yield f"{repeats[0] / summary.cases:.1%} of the targets repeat an earlier item of their session."
        name, summary = max(self.ranked.items(), key=lambda pair: pair[1].measures["fallback"])
        if (fallback := summary.measures["fallback"]) >= 0.01:
            yield f"In {fallback:.1%} of the cases, {quoted(name)} had nothing to go on, and gave popular items."

    def leaderboard(self) -> Section:
        best, rows = next(iter(self.ranked)), []
        for name, summary in self.ranked.items():
            cells = [
                cell
                for key in METRICS
                for cell in (tables.per_cent(summary.metrics[key]), tables.interval(summary, key))
            ]
            rows.append([name, *cells, self.comparison.p_against(name, best), *tables.measures(summary, COSTS)])
        header = [cell for key in METRICS for cell in (key.upper(), "95% interval")]
        header = ["model", *header, "p", *(tables.MEASURES[cost][0] for cost in COSTS)]
        table = Table(f"{self.prefix}leaderboard", "", header, rows, best=_highest(rows, (1, 3, 5)))
        pictures = [
            self.charts.leaderboard(),
            self.charts.cost("train_seconds", "Accuracy against training time", "seconds"),
            self.charts.cost("latency_ms", "Accuracy against latency", "milliseconds"),
        ]
        text = (
            "HR@20 is how often the next item is among the first 20 recommended. MRR@20 and NDCG@20 also reward "
            "placing it near the top. All items are ranked, and intervals resample whole sessions."
        )
        return Section("Leaderboard", text, [table, *pictures, self.comparison.remarks])

    def quality(self) -> Section:
        text = (
            f"{self._grouped_metric.upper()} in per cent, for groups of the test cases. Small groups are noisy. "
            "Anonymous users count as new."
        )
        return Section("Where each model is good", text, [self.charts.lengths(), *self._groupings()])

    def _groupings(self) -> Iterator[Table]:
        column = 1 + breakdowns.METRICS.index(self._grouped_metric)
        for grouping, caption in _GROUPINGS.items():
            by_model = {name: summary.by[grouping] for name, summary in self.ranked.items()}
            groups = max(by_model.values(), key=len)
            rows = [
                [name, *(tables.per_cent(own[group][column]) if group in own else "" for group in groups)]
                for name, own in by_model.items()
            ]
            counts = ["cases", *(f"{group[0]:,.0f}" for group in groups.values())]
            name, best = f"{self.prefix}by_{grouping.replace(' ', '_')}", _highest(rows, range(1, len(counts)))
            yield Table(name, caption, ["model", *groups], [*rows, counts], best=best)

    def spread(self) -> Section:
        rows = [[name, *(tables.per_cent(each.measures[key]) for key in _SPREAD)] for name, each in self.ranked.items()]
        text = (
            "Coverage is the share of items that were in any top 20. Popularity bias is the share of items that are "
            "less popular than a recommended one, on average: about 50 is neutral. Diversity is 100 when all items "
            "are shown equally often, and near 0 when a few take all places."
        )
        return Section(
            "Which items are shown", text, [Table(f"{self.prefix}spread", "", ["model", *_SPREAD.values()], rows)]
        )

    def learning(self) -> Section:
        text = "Each network's first run. In the last epoch, the rates fall to zero. Losses differ in scale."
        return Section("Learning curves", text, list(self.charts.learning(self.networks)))

    def item_space(self) -> Section:
        networks = {name: summary for name, summary in self.networks.items() if "uniformity" in summary.measures}
        columns = ("alignment", "uniformity")
        rows = [
            [name, f"{_scl_weight(each):g}", *tables.measures(each, columns), tables.per_cent(each.metrics["hr@20"])]
            for name, each in networks.items()
        ]
        text = (
            "Self-contrastive learning (SCL) spreads item vectors apart. Uniformity is lower when they are spread more "
            "evenly, and alignment when sessions lie closer to their next items. A picture shows a sample of unit "
            "vectors on their two main axes, with popular items darker. An even spread in many dimensions gives a "
            "small round cloud at the centre."
        )
        blocks: list[Any] = list(self._spaces(networks))
        if rows:
            blocks.append(Table(f"{self.prefix}item_space", "", ["model", "SCL weight", *columns, "HR@20"], rows))
            if not self._twins(networks):
                model = self.entries[next(iter(networks))].model
                blocks.append(f"To see what SCL alone does, compare {model}:scl.weight=0 with {model}:scl.weight=1.")
        return Section("The item space, with and without SCL", text, blocks)

    def _twins(self, networks: Mapping[str, Summary]) -> list[str]:
        """For each model that ran both with and without SCL, its best run of each kind."""
        best: dict[str, dict[bool, str]] = {}
        for name, summary in networks.items():
            best.setdefault(self.entries[name].model, {}).setdefault(_scl_weight(summary) > 0, name)
        return [pair[has_scl] for pair in best.values() if len(pair) == 2 for has_scl in (False, True)]

    def _spaces(self, networks: Mapping[str, Summary]) -> Iterator[Picture]:
        names = list(dict.fromkeys([*self._twins(networks), *networks]))
        saved = ((name, self.runs.arrays(key)) for name in names if (key := networks[name].keys[0]) in self.runs)
        drawable = ((name, each) for name, each in saved if each.get("item_space", each["ranks"]).shape[1:] == (2,))
        for number, (name, arrays) in zip(range(1, self.most_spaces + 1), drawable, strict=False):
            weight = _scl_weight(networks[name])
            caption = f"{name}: {f'SCL weight {weight:g}' if weight else 'without SCL'}"
            yield self.charts.item_space(number, caption, arrays["item_space"], arrays["item_counts"])

    def settings(self) -> Table:
        rows = []
        for name, entry in self.entries.items():
            seeds = ", ".join(map(str, sorted({run.seed for run in entry.runs})))
            words = [f"{key}={str(value).lower()}" for key, value in {"model": entry.model, **entry.settings}.items()]
            words += [f"(the best of {len(entry.trials)} trials on validation data)"] * bool(entry.trials)
            words += [f"(from {entry.plugin})"] * bool(entry.plugin)
            rows.append([name, seeds, " ".join(words)])
        return Table(f"{self.prefix}settings", "", ["model", "seeds", "settings"], rows, text_columns=3)


def _scl_weight(summary: Summary) -> float:
    return summary.notes.get("scl.weight", 0)


def _highest(rows: Sequence[Sequence[str]], columns: Iterable[int]) -> frozenset[tuple[int, int]]:
    tops = {column: max(float(row[column] or 0) for row in rows) for column in columns}
    cells = ((place, column, row[column]) for place, row in enumerate(rows) for column in tops)
    return frozenset((place, column) for place, column, cell in cells if float(cell or 0) == tops[column] > 0)
