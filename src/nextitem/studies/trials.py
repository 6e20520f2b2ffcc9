"""The trials of `tune`: what they are, where they are kept, and what they tell the user."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path
from nextitem.core.tables import Tabulated, data_frame, printable

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 5


class Trial(BaseModel):
    number: int  # from 1, which has the defaults
    settings: dict[str, Any]  # those that are searched
    state: Literal["complete", "pruned", "failed"]
    validation: float | None = None
    curve: list[float] = []  # a network's validation NDCG@20 by epoch
    seconds: float = 0.0
    error: str | None = None


_SEARCHES = TypeAdapter(dict[str, list[Trial]])


class Journal:
    """A file with the trials of each search, by key. Without a path, nothing is kept."""

    def __init__(self, path: Path | None, key: str) -> None:
        self._path = path
        try:
            self._searches = _SEARCHES.validate_json(path.read_bytes()) if path and path.exists() else {}
        except OSError, ValidationError:
            raise NextItemError(f"{path} is not a file of trials. Move it, or give another --out.") from None
        self.trials = self._searches.setdefault(key, [])

    def save(self) -> None:
        if self._path:
            with atomic_path(self._path) as temporary:
                temporary.write_bytes(_SEARCHES.dump_json(self._searches, indent=1))


@dataclass(frozen=True, repr=False)
class Tuning(Tabulated):
    """Every figure is from validation data, and the best of many is flattered."""

    model: str
    metric: str
    fixed: dict[str, Any]  # the settings that the user gave
    keep_reloads: bool
    target: str | None
    trials: list[Trial]

    @property
    def ranked(self) -> list[Trial]:
        """The complete trials, best first. Of equal ones, the earlier wins."""
        complete = (trial for trial in self.trials if trial.state == "complete")
        return sorted(complete, key=lambda trial: -(trial.validation or 0))

    @property
    def best(self) -> Trial:
        return self.ranked[0]

    @property
    def settings(self) -> dict[str, Any]:
        """The winner, as `nextitem.train(log, **settings)` takes it."""
        choices = {"model": self.model, "keep_reloads": self.keep_reloads}
        return choices | ({"target": self.target} if self.target else {}) | self.fixed | self.best.settings

    def to_toml(self) -> str:
        # TOML has no null, which is only ever a default.
        given = {name: value for name, value in self.settings.items() if value is not None}
        lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in given.items())
        return "\n".join([f"# {self._outcome()}", *lines, ""])

    def to_dict(self) -> dict[str, Any]:
        trials = [trial.model_dump() for trial in self.trials]
        return {"metric": self.metric, "best": self.best.number, "settings": self.settings, "trials": trials}

    def to_frame(self) -> "pd.DataFrame":
        return data_frame([trial.model_dump(exclude={"settings", "curve"}) | trial.settings for trial in self.trials])

    def _table(self) -> tuple[list[str], list[list[str]]]:
        first = self.trials[0]
        shown = [first, *(trial for trial in self.ranked[:_SHOWN] if trial is not first)]
        rows = [[f"validation {self.metric.upper()}", *map(_figure, shown)]]
        rows += [[name, *(str(trial.settings[name]).lower() for trial in shown)] for name in first.settings]
        return ["", "defaults", *(f"trial {trial.number}" for trial in shown[1:])], rows

    def _notes(self) -> list[str]:
        states = [trial.state for trial in self.trials]
        return [
            self._outcome(),
            f"Pruned: {states.count('pruned')}. Failed: {states.count('failed')}.",
            *(printable(f"Trial {trial.number} failed: {trial.error}") for trial in self.trials if trial.error),
            "The best of many trials is flattered by chance. `compare` measures it on sessions that chose nothing.",
        ]

    def _outcome(self) -> str:
        return (
            f"Trial {self.best.number} of {len(self.trials)} is best, with a validation {self.metric.upper()} of "
            f"{_figure(self.best)} (defaults: {_figure(self.trials[0])})."
        )


def _figure(trial: Trial) -> str:
    return trial.state if trial.validation is None else f"{trial.validation:.2%}"
