"""`reproduce`: a study's runs, and its tables and figures beside the published numbers."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path
from nextitem.core.progress import Progress, progress_for
from nextitem.data.datasets.building import Parts
from nextitem.data.datasets.names import load_dataset
from nextitem.studies import protocols
from nextitem.studies.collecting import collect
from nextitem.studies.document import Picture
from nextitem.studies.examples import Example, examples_of
from nextitem.studies.experiment import (
    Candidate,
    Grid,
    Layer,
    carry_out,
    checked,
    combinations,
    full_settings,
    open_results,
    runs_in,
)
from nextitem.studies.jobs import Runs
from nextitem.studies.leaderboard import Comparison
from nextitem.studies.results import PairedTest, Results
from nextitem.studies.splits import Split, statistics
from nextitem.studies.study import Choice, Line, Row, Study, load_study
from nextitem.studies.tables import study_markdown
from nextitem.studies.winners import WINNERS, comparisons, list_winners
from nextitem.studies.worker import Machine


@dataclass(frozen=True, repr=False)
class Reproduction:
    results: Results
    folder: Path
    tables: str  # in Markdown, of the parts that were asked for

    def to_dict(self) -> dict[str, Any]:
        return self.results.model_dump(mode="json")

    def __repr__(self) -> str:
        return self.tables

    def _repr_markdown_(self) -> str:
        return self.tables


@dataclass(frozen=True)
class _Protocol:
    quick: bool
    draws: bool
    last_position: int | None
    tune: bool
    rules: dict[str, bool] = field(default_factory=dict)

    def name(self, study: Study) -> str:
        """Results under different protocols must never share a table."""
        words = {"quick": self.quick, "draws": self.draws, f"to{self.last_position}": self.last_position, **self.rules}
        words["untuned"] = not self.tune
        return "-".join([study.name, *(word for word, on in words.items() if on)])


def reproduce(
    study: str,
    out: str | os.PathLike[str] | None = None,
    *,
    only: str | Sequence[str] = (),
    quick: bool = False,
    train: bool = True,
    tune: bool = True,
    seeds: int = 1,
    draws: bool = False,
    last_position: int | None = None,
    exclude_seen: bool = False,
    later_history: bool = False,
    examples: bool = False,
    device: str = "auto",
    jobs: int = 1,
    threads: int | None = None,
    ray: str | None = None,
    progress: bool | Progress = True,
) -> Reproduction:
    """Runs what `out` still lacks of a study, and writes `results.json`, `report.html`, tables and figures.

    With `train=False`, it only draws what `out` holds, and needs no dataset. With `tune=False`, no grid is tried.
    `examples` adds sample sessions to the report.
    """
    plan, say = load_study(study), progress_for(progress)
    if last_position is not None and last_position < 2:
        raise NextItemError(f"The first target is at position 2, so last_position cannot be {last_position}.")
    if examples and not train:
        raise NextItemError("--examples needs the dataset, which --no-train does not load. Leave one of them out.")
    rules = {name: True for name, on in (("exclude_seen", exclude_seen), ("later_history", later_history)) if on}
    protocol = _Protocol(quick, draws, last_position, tune, rules)
    folder = Path("results", protocol.name(plan)) if out is None else Path(out)
    selected = plan.select(only.split(",") if isinstance(only, str) else only)
    candidates: list[Candidate] = []
    if train:
        machine = checked(Machine(device, jobs, threads, ray))
        results = open_results(folder, protocol.name(plan), plan.metrics)
        candidates = _Planner(plan, protocol, results).candidates(selected)
        carry_out(results, folder, candidates, range(seeds), machine, say)
    results = Results.load(folder)
    if not f"{results.study}-".startswith(f"{plan.name}-"):
        raise NextItemError(f"{folder} holds the results of {results.study!r}, not of {plan.name!r}. Check --out.")
    runs = runs_in(folder)
    _list_tests(plan, results)
    collect(results, runs)
    list_winners(plan, results)
    collect(results, runs)
    results.save(folder)
    results = Results.load(folder)  # with its numbers rounded, so that drawing again gives the same files

    from nextitem.studies.report.pages import study_page
    from nextitem.studies.report.writing import write_report

    compared = comparisons(plan, results)
    page = study_page(plan, results, runs, compared, list(_examples(compared, candidates, runs)) if examples else [])
    write_report(page, results, folder)
    drawn = [block.name for section in page.sections for block in section.blocks if isinstance(block, Picture)]
    with atomic_path(folder / "results.md") as temporary:
        temporary.write_text(study_markdown(plan, results, list(plan.parts), drawn), "utf-8")
    say.say(f"Wrote {folder / 'report.html'}, with its figures and tables, results.md and results.json.")
    asked = {part for choices in selected for part, _ in choices}
    shown = [name for name, part in plan.parts.items() if name in asked or part.statistics]
    return Reproduction(results, folder, study_markdown(plan, results, shown, []))


def _list_tests(study: Study, results: Results) -> None:
    known = {(test.family, test.data, test.name, test.against): test for test in results.tests}
    results.tests = [
        known.get((family, data, name, against)) or PairedTest(family=family, data=data, name=name, against=against)
        for family, part in study.parts.items()
        for data in part.data
        for name, against in study.pairs(part)
    ] + [test for test in results.tests if test.family == WINNERS]


def _examples(compared: Mapping[str, Comparison], candidates: Sequence[Candidate], runs: Runs) -> Iterator[Example]:
    """For each data of this call, from its first fold."""
    folds = {each.data: next(iter(each.folds.items())) for each in reversed(candidates)}
    for data in filter(folds.__contains__, compared):
        fold, split = folds[data]
        yield from examples_of(split, compared[data].entries, runs, fold)


class _Planner:
    """Turns chosen lines into candidates, and describes their data in `results`."""

    def __init__(self, study: Study, protocol: _Protocol, results: Results) -> None:
        self._study, self._protocol, self._results = study, protocol, results
        self._dataset, self._splits, self._grid = cache(self._load), cache(self._split), cache(self._make_grid)

    def candidates(self, selected: list[list[tuple[str, Choice]]]) -> list[Candidate]:
        """Selector by selector, and within each the longest first, so that workers end at about the same time."""
        folds: dict[tuple[str, str], tuple[Line, dict[int, Split]]] = {}
        for choices in selected:
            for data, line, fold in sorted(self._thinned(choices), key=self._cost, reverse=True):
                folds.setdefault((data, line.name), (line, {}))[1][fold] = self._splits(data)[fold - 1]
        for part in filter(lambda part: part.statistics, self._study.parts.values()):
            used = {self._study.data[data].dataset for data, _ in folds}
            for data in part.data:
                if not used or self._study.data[data].dataset in used:
                    self._splits(data)
        return [self._candidate(data, *found) for (data, _), found in folds.items()]

    def _thinned(self, choices: list[tuple[str, Choice]]) -> list[Choice]:
        """A smoke run takes each part's first data, first fold, and the two ends of a sweep."""
        kept = []
        for name, choice in choices:
            first = next(other for part, other in choices if part == name)
            sweep = self._study.parts[name].sweep
            ends = [None, first.line.value, *([sweep.values[0], sweep.values[-1]] if sweep else [])]
            is_enough = (choice.data, choice.fold) == (first.data, first.fold) and choice.line.value in ends
            if is_enough or not self._protocol.quick:
                kept.append(choice)
        return kept

    def _cost(self, choice: Choice) -> float:
        costs = [1.0, *(row.cost for row in self._study.lineage(choice.line.row) if row.cost)]
        return costs[-1] * len(self._splits(choice.data)[0].train.sessions.items)

    def _candidate(self, data: str, line: Line, folds: dict[int, Split]) -> Candidate:
        study, tuned_on = self._study, self._study.data[data].tuned_on
        root, *derived = study.lineage(line.row)
        assert root.model is not None
        dataset, grid = study.data[data].dataset, None
        if tuned_on and root.grid and self._protocol.tune:
            grid = self._grid(next(name for name, row in study.rows.items() if row is root), tuned_on)
        for_all = _known_to(root.model, study.data[data].settings)
        overrides = [for_all, *_layers(derived, dataset), line.settings, self._quick(root.model)]
        return Candidate(data, line.name, root.model, folds, _layers([root], dataset), grid, overrides)

    def _make_grid(self, name: str, data: str) -> Grid:
        row = self._study.rows[name]
        assert row.model is not None
        tried_on = self._study.data[data]
        base = [
            *_layers([row], tried_on.dataset),
            _known_to(row.model, tried_on.trial_settings),
            self._quick(row.model),
        ]
        trials = combinations(row.grid)[: 1 if self._protocol.quick else None]
        return Grid(self._splits(data)[0], row.model, base, trials, self._study.chosen_by)

    def _quick(self, model: str) -> Layer:
        return _known_to(model, self._study.quick) if self._protocol.quick else {}

    def _load(self, dataset: str) -> Parts:
        return protocols.shrunk(load_dataset(dataset)) if self._protocol.quick else load_dataset(dataset)

    def _split(self, name: str) -> list[Split]:
        data, protocol, results = self._study.data[name], self._protocol, self._results
        parts = self._dataset(data.dataset)
        if data.shuffled:
            parts = parts.each(protocols.shuffled)
        if not data.folds:
            splits = [Split(parts.train, parts.test, parts.validation)]
        elif parts.whole is None:
            raise NextItemError(f"{data.dataset} has no users, so it cannot be cut into folds. Mend the study.")
        else:
            splits = (protocols.overlapping_draws if protocol.draws else protocols.disjoint_folds)(parts.whole)
        if protocol.last_position:
            splits = [protocols.up_to_position(split, protocol.last_position) for split in splits]
        splits = [replace(split, keep_reloads=True, rules=protocol.rules) for split in splits]

        described = {
            "splits": [split.describe() for split in splits],
            "whole": parts.whole and statistics(parts.whole),
            "warnings": list(parts.train.messages),
        }
        checksums = [split["checksum"] for split in results.data.get(name, {}).get("splits", [])]
        if checksums != [split.checksum for split in splits]:  # What was measured on other data is out of date.
            results.entries = [entry for entry in results.entries if entry.data != name]
            results.tests = [test for test in results.tests if test.data != name]
        results.data[name] = described
        return splits


def _known_to(model: str, settings: Layer) -> Layer:
    own = full_settings(model)
    return {name: value for name, value in settings.items() if name in own}


def _layers(rows: Sequence[Row], dataset: str) -> list[Layer]:
    return [layer for row in rows for layer in (row.settings, row.on.get(dataset, {}))]
