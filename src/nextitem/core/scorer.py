"""What every model is: something that fitting returns, that scores items and that turns into arrays and back."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from nextitem.core.aim import aimed_at, first_appearances, leaning, weight_of
from nextitem.core.capacity import Need
from nextitem.core.catalogue import Catalogue
from nextitem.core.checkpoints import Checkpoints
from nextitem.core.history import UserHistory
from nextitem.core.ordering import counts_of
from nextitem.core.progress import Progress
from nextitem.core.ranking import Allowed, Ranking
from nextitem.core.results import Explanation
from nextitem.core.sessions import Cases, Queries, Sessions
from nextitem.core.settings import Settings
from nextitem.core.team import Team
from nextitem.core.trends import trends_of


class ModelConfig(Settings):
    max_length: int = Field(50, ge=1, le=10_000)
    """How many of a session's latest events the model sees."""


class Sizes(NamedTuple):
    """How many ids of each kind a model knows."""

    items: int
    users: int = 0
    event_types: int = 0


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Sessions to learn from, oldest first, and optionally later cases on which to stop and to choose."""

    sessions: Sessions
    sizes: Sizes
    keep_reloads: bool = False
    validation: Cases | None = None
    catalogue: Catalogue = field(default_factory=Catalogue)  # rows past `sizes.items` are items that have no events
    target: int | None = None  # the event type to aim at; see core/aim.py

    def newest(self, events: int) -> TrainingData:
        """With only the newest sessions, as many as have that many `events`. Nothing is copied."""
        offsets, count = self.sessions.offsets, len(self.sessions)
        first = min(int(offsets.searchsorted(offsets[-1] - events)), count - 1)
        return self if first <= 0 else replace(self, sessions=self.sessions.run(slice(first, count)))

    @cached_property
    def item_counts(self) -> np.ndarray:
        return counts_of(self.sessions.items, self.sizes.items)

    @cached_property
    def history(self) -> UserHistory:
        return UserHistory.of(self.sessions)

    @cached_property
    def trends(self) -> np.ndarray:
        return trends_of(self.sessions, self.item_counts)

    @cached_property
    def cases(self) -> Cases:
        if self.target is None:
            return Cases.of(self.sessions, self.keep_reloads)
        return Cases(self.sessions.before(first_appearances(self.sessions)))

    @cached_property
    def closing_cases(self) -> Cases:
        """What to learn last, in log order: `cases`, leaning towards the target's where there is one."""
        if self.target is None:
            return self.cases
        return leaning(self.cases, self._aimed[self.cases.prefixes.ends], self.target_weight)

    @cached_property
    def target_weight(self) -> float:
        return weight_of(self.cases.targets, self._aimed[self.cases.prefixes.ends])

    @cached_property
    def event_weights(self) -> np.ndarray | None:
        """[events] what each counts for as an outcome, where there is a target."""
        if self.target is None:
            return None
        return np.where(self._aimed & ~self.sessions.repeats(), self.target_weight, 1.0)

    @cached_property
    def _aimed(self) -> np.ndarray:
        assert self.target is not None
        return aimed_at(self.sessions, self.target)


@dataclass(frozen=True)
class Run:
    """How to fit, as opposed to what."""

    seed: int = 0
    device: str = "auto"
    progress: Progress = field(default_factory=Progress)
    deadline: float | None = None  # on the clock of `time.monotonic`
    fitted: dict[Any, Any] | None = None  # the networks that runs on one log and seed share, so as to fit each once
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    team: Team = field(default_factory=Team)

    def once[Fitted](self, key: Any, fit: Callable[[], Fitted]) -> Fitted:
        if self.fitted is None:
            return fit()
        if key not in self.fitted:
            self.fitted[key] = fit()
        return self.fitted[key]

    @property
    def seconds_left(self) -> float:
        return np.inf if self.deadline is None else self.deadline - time.monotonic()

    def share(self, part: float) -> Run:
        """The run of a step that may take this part of the time that is left."""
        return self if self.deadline is None else replace(self, deadline=time.monotonic() + part * self.seconds_left)

    def spent_since(self, started: float) -> float:
        """How much of the time from `started` to the deadline has gone."""
        return 0.0 if self.deadline is None else (time.monotonic() - started) / max(self.deadline - started, 0.05)


@dataclass(frozen=True, eq=False)
class State:
    """A model as plain data: JSON values, arrays and, by name, the states of the parts that it nests."""

    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    parts: dict[str, State] = field(default_factory=dict)


class Scorer(ABC):
    """A fitted model. It works on indices and knows nothing of ids, fallbacks or reloads.

    Its methods may be called from several threads at once, and its arrays may be read-only maps of a model file.
    A query's scores never depend on the other queries of its batch.
    """

    Config: ClassVar[type[ModelConfig]] = ModelConfig
    needs_users: ClassVar[bool] = False
    explains: ClassVar[bool] = False  # whether it has an `explain`
    learns_held_out: ClassVar[bool] = False  # whether it trains on validation cases, and so needs more of them
    learns_target: ClassVar[bool] = False  # whether `TrainingData.target` changes what it learns
    config: ModelConfig

    @classmethod
    @abstractmethod
    def fit(cls, data: TrainingData, config: Any, run: Run) -> Self: ...

    @classmethod
    def need(cls, config: Any, sizes: Sizes, events: int) -> Need:
        """What fitting so many events takes, by which a job that cannot fit is refused before it starts."""
        return Need()

    def update(self, data: TrainingData, known_sessions: int, run: Run) -> Self:
        """A scorer for `data`, whose first `known_sessions` this one has learned. The vocabularies may have grown."""
        return self.fit(data, self.config, run)

    def updater(self) -> Callable[[TrainingData, int, Run], Self]:
        """`update` for a caller that is about to let this scorer go. It holds only what it starts from."""
        model, config = type(self), self.config
        if model.update is not Scorer.update:
            return self.update
        return lambda data, known_sessions, run: model.fit(data, config, run)

    def forget(self, data: TrainingData, users: np.ndarray, run: Run) -> Self:
        """A scorer that keeps nothing under the indices `users`, whose sessions `data` no longer holds."""
        return self.update(data, len(data.sessions), run)

    @property
    def offers_new_items(self) -> bool:
        """Whether its items go on past `sizes.items`, to the end of the catalogue that it last learned."""
        return False

    @property
    def approximate(self) -> bool:
        """Whether `top_k` takes its candidates from an index that can miss some of the best."""
        return False

    @property
    def item_vectors(self) -> np.ndarray | None:
        """[items, d] float32, where the model has any."""
        return None

    def restocked(self, data: TrainingData) -> Self:
        """The scorer for `data`, which differs from what it last learned only in its catalogue."""
        return self

    def unlearned(self, cases: Cases) -> Cases:
        """Those of the validation cases that figures may be reported on."""
        return cases

    @abstractmethod
    def top_k(self, queries: Queries, k: int, allowed: Allowed) -> Ranking:
        """The best allowed items. Rows may be short: a sparse model lists only the items that it has evidence for."""

    @abstractmethod
    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        """Scores [rows, c] float32 for `candidates` [rows, c], as `top_k` would give them; 0 without evidence."""

    def explain(self, query: Queries, items: np.ndarray, name_of: Callable[[int], str]) -> list[Explanation]:
        """Why each of `items` was listed for `query`, a single row for which `top_k` gave some item."""
        raise NotImplementedError

    @abstractmethod
    def state(self) -> State:
        """Everything but the config that `restore` needs."""

    @classmethod
    @abstractmethod
    def restore(cls, state: State, config: Any) -> Self: ...

    @property
    def notes(self) -> dict[str, Any]:
        """JSON facts about how fitting went, such as the learning curve and what was chosen on validation data."""
        return {}
