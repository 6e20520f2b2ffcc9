"""`results.json`: all that tables and figures need. It holds no item, user or session, and no path."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path

FILE = "results.json"
_DIGITS = 6


class RunResult(BaseModel):
    key: str  # the name of its files under `runs`
    fold: int  # from 1
    seed: int
    metrics: dict[str, float] | None = None  # those at 20
    error: str | None = None


class Summary(BaseModel):
    """The mean of an entry's finished runs. Seeds are averaged case by case, and folds are pooled."""

    keys: list[str]
    cases: int
    sessions: int
    metrics: dict[str, float]  # fractions
    intervals: dict[str, tuple[float, float]]  # 95%, by resampling sessions
    measures: dict[str, float]  # seconds, latency, memory, coverage, popularity, diversity and the numbers of `notes`
    by: dict[str, dict[str, list[float]]]  # as `breakdowns` gives them
    validation: dict[str, float] | None  # of the first run
    notes: dict[str, Any]  # of the first run, such as its learning curve
    machines: list[dict[str, Any]]
    versions: list[str]


class Trial(BaseModel):
    settings: dict[str, Any]
    key: str | None = None  # as a run's
    metric: str | None = None
    validation: float | None = None
    error: str | None = None


class Entry(BaseModel):
    """One row of a table: a model with its settings, on one data."""

    data: str
    name: str
    model: str
    settings: dict[str, Any]
    part_of: str | None = None  # the entry with which it shares its fitted network
    plugin: str | None = None  # where a user's own model comes from
    trials: list[Trial] = []
    runs: list[RunResult] = []
    summary: Summary | None = None

    @property
    def error(self) -> str | None:
        return next((run.error for run in self.runs if run.error), None)


class Difference(BaseModel):
    difference: float
    p: float
    corrected: float = 1.0  # by Holm's method, over the tests of one family on one metric


class PairedTest(BaseModel):
    family: str
    data: str
    name: str
    against: str
    metrics: dict[str, Difference] = {}


class Results(BaseModel):
    study: str
    metrics: list[str]  # those that are shown and tested
    data: dict[str, dict[str, Any]] = {}  # each one's `splits`, and any `warnings` and `whole` statistics
    entries: list[Entry] = []
    tests: list[PairedTest] = []

    def entry(self, data: str, name: str) -> Entry | None:
        return next((entry for entry in self.entries if (entry.data, entry.name) == (data, name)), None)

    def summary(self, data: str, name: str) -> Summary | None:
        entry = self.entry(data, name)
        return entry.summary if entry else None

    def save(self, folder: Path) -> None:
        """One entry or test a line, which keeps the file small and its changes readable."""

        def written(value: Any) -> str:
            return json.dumps(_rounded(value), separators=(",", ":"), ensure_ascii=False)

        lines = []
        for name, value in self.model_dump(mode="json").items():
            listed = name in ("entries", "tests")
            lines.append(
                f'"{name}": ' + ("[\n" + ",\n".join(map(written, value)) + "\n]" if listed else written(value))
            )
        with atomic_path(folder / FILE) as temporary:
            temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / FILE).read_bytes())
        except OSError as error:
            raise NextItemError(f"Cannot read {folder / FILE}: {error.strerror}. Check --out.") from None
        except ValidationError:
            raise NextItemError(f"{folder / FILE} is not a file of ours. Move it, or give another --out.") from None


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 1e15 else float(f"{value:.{_DIGITS}g}")
    return value
