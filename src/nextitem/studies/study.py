"""A paper's experiments as a TOML file, and choosing among them."""

import tomllib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from nextitem.core.errors import NextItemError, unknown_name
from nextitem.studies.protocols import FOLDS

_PAPERS = Path(__file__).with_name("papers")
Settings = dict[str, Any]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Data(_Strict):
    label: str
    dataset: str
    folds: bool = False  # in place of the dataset's own split
    shuffled: bool = False
    tuned_on: str | None = None  # the data on whose first split the grids are tried
    settings: Settings = {}  # for the runs on this data that are not trials, in every model that has them
    trial_settings: Settings = {}  # the same for the trials
    published: dict[str, list[float]] = {}  # by row, in per cent and in the order of the study's metrics
    published_statistics: dict[str, float] = {}


class Row(_Strict):
    label: str
    model: str | None = None  # A row with no model and no base shows published figures only.
    base: str | None = None  # a row whose model, settings and tuning this one starts from
    settings: Settings = {}
    on: dict[str, Settings] = {}  # by dataset
    grid: Settings | list[Settings] = {}
    cost: float | None = None  # its training time relative to other rows, which only orders the runs


class Sweep(_Strict):
    symbol: str
    label: str
    setting: str
    values: list[float | int | str]
    settings: Settings = {}
    instead: dict[str, Settings] = {}  # for a value that is a name


class Part(_Strict):
    title: str
    text: str = ""
    data: list[str]
    rows: list[str] = []
    sweep: Sweep | None = None
    references: dict[str, str] = {}  # for each swept row, the row that it is set against
    against: str | None = None  # the row that all others are set against
    tests: list[tuple[str, str]] = []  # further pairs, which get a table; a row's first gives its marks
    figure: Literal["bars", "lines", "geometry", "cost", "lengths"] | None = None
    plotted: list[str] = []  # the figure's metrics
    columns: list[str] = []  # measures, beside the metrics
    statistics: bool = False


class Line(NamedTuple):
    """A row of a part's table: a `Row`, at one value if the part sweeps a setting."""

    name: str
    label: str
    row: str
    value: float | str | None = None
    settings: Settings = {}  # noqa: RUF012


class Choice(NamedTuple):
    data: str
    line: Line
    fold: int


class Study(_Strict):
    name: str
    title: str
    metrics: list[str]
    metric_names: dict[str, str] = {}
    marks: list[float] = [0.05, 0.01, 0.001]  # the p-values below which one, two and three stars are given
    chosen_by: str = "ndcg@20"
    quick: Settings = {}
    subsets: dict[str, list[str]] = {}
    data: dict[str, Data]
    rows: dict[str, Row]
    parts: dict[str, Part]

    def lineage(self, row: str) -> list[Row]:
        """The row's bases, and last the row itself."""
        base = self.rows[row].base
        return [*(self.lineage(base) if base else []), self.rows[row]]

    def model(self, row: str) -> str | None:
        return self.lineage(row)[0].model

    def lines(self, part: Part) -> Iterator[Line]:
        for row in part.rows:
            if reference := part.references.get(row):
                yield Line(reference, self.rows[reference].label, reference)
            if (sweep := part.sweep) is None:
                yield Line(row, self.rows[row].label, row)
                continue
            for value in sweep.values:
                settings = sweep.settings | sweep.instead.get(str(value), {sweep.setting: value})
                label = f"{self.rows[row].label}, {sweep.label} = {value}"
                yield Line(f"{row} {sweep.symbol}={value}", label, row, value, settings)

    def metric_name(self, metric: str) -> str:
        return self.metric_names.get(metric, metric.upper())

    def pairs(self, part: Part) -> list[tuple[str, str]]:
        swept = [(line.name, part.references[line.row]) for line in self.lines(part) if line.row in part.references]
        others = [(row, part.against) for row in part.rows if part.against and row != part.against]
        return [*others, *swept, *part.tests]

    def select(self, only: Sequence[str]) -> list[list[tuple[str, Choice]]]:
        """For each selector in turn, the runs that it names, with their parts. With none, each part in turn."""
        tagged = list(self._tagged())
        known = dict.fromkeys([*self.parts, *(tag for tags, _, _ in tagged for tag in tags)])
        chosen = []
        for selector in self._expanded(only or list(self.parts)):
            if unknown := [word for word in selector if word not in known]:
                raise unknown_name("part, dataset, model or row", unknown[0], [*self.subsets, *known])
            chosen.append([(part, choice) for tags, part, choice in tagged if set(selector) <= set(tags)])
        if not any(chosen) and not any(selector in self.parts for selector in only):
            raise NextItemError(f"No run of {self.name} matches {','.join(only)!r}. Words joined by ':' must all hold.")
        return chosen

    def _expanded(self, only: Sequence[str]) -> Iterator[list[str]]:
        for selector in only:
            words = [word.strip() for word in selector.lower().split(":")]
            subset = next((word for word in words if word in self.subsets), None)
            others = [word for word in words if word != subset]
            yield from ([*inner.split(":"), *others] for inner in self.subsets[subset]) if subset else [words]

    def _tagged(self) -> Iterator[tuple[list[str], str, Choice]]:
        for name, part in self.parts.items():
            for data in part.data:
                for line in self.lines(part):
                    if (model := self.model(line.row)) is None:
                        continue
                    tags = [name, self.data[data].dataset, data, model, *line.name.split()]
                    for fold in range(1, FOLDS + 1) if self.data[data].folds else [1]:
                        yield [*tags, f"fold{fold}"], name, Choice(data, line, fold)


def load_study(name: str) -> Study:
    """One of the package's studies, or the path of a TOML file."""
    built_in = {path.stem: path for path in sorted(_PAPERS.glob("*.toml"))}
    if name.lower() not in built_in and not name.endswith(".toml"):
        raise unknown_name("study", name, built_in)
    path = built_in.get(name.lower(), Path(name))
    try:
        study = Study.model_validate({"name": path.stem, **tomllib.loads(path.read_text("utf-8-sig"))})
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise NextItemError(f"In the study {name}, {where}: {problem['msg'].lower()}. Mend it.") from None
    except (OSError, ValueError) as error:
        raise NextItemError(f"Cannot read the study {name}: {error}. Give a TOML file in UTF-8.") from None
    _check_names(study)
    return study


def _check_names(study: Study) -> None:
    for number, base in enumerate(row.base for row in study.rows.values()):
        if base and base not in (earlier := list(study.rows)[:number]):
            raise unknown_name("earlier row", base, earlier)
    for name, part in study.parts.items():
        if not name.isidentifier():
            raise NextItemError(f"A part's name is also its figure's, so {name!r} must be letters, digits and '_'.")
        for row in (*part.rows, *part.references.values(), *filter(None, [part.against]), *chain(*part.tests)):
            if row not in study.rows:
                raise unknown_name("row", row, study.rows)
        for data in (*part.data, *(each.tuned_on for each in study.data.values() if each.tuned_on)):
            if data not in study.data:
                raise unknown_name("data", data, study.data)
