"""A trained model as its user sees it: ids in, ids out. It is the one thing that is saved and served."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nextitem.core.catalogue import Catalogue, Listing
from nextitem.core.errors import NextItemError
from nextitem.core.log import Ids, Log
from nextitem.core.memory import Memory
from nextitem.core.ranker import FALLBACK, Answers, Ranker, Rules
from nextitem.core.request import listed, session_of
from nextitem.core.results import Recommendation, Recommendations, Training
from nextitem.core.scorer import State
from nextitem.core.selector import Selector
from nextitem.core.sessions import Sessions
from nextitem.core.steering import Steering
from nextitem.core.vocabulary import UNKNOWN, Vocabulary, as_id
from nextitem.model_file import read_state, write_state
from nextitem.registry import check_present, model_names, plugin_of, scorer_class

if TYPE_CHECKING:
    import pyarrow as pa

MAX_K = 10_000
_FRESHNESS = ("popularity", "offered")


class Question(NamedTuple):
    """A request that has been checked, under one model's indices."""

    session: Sessions
    unknown: list[str]
    k: int
    rules: Rules
    explain: bool


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    ranker: Ranker
    ids: Ids
    training: Training
    fingerprints: np.ndarray  # of the sessions trained on, which `evaluate` skips
    catalogue: Catalogue = field(default_factory=Catalogue)
    layout: dict[str, Any] = field(default_factory=dict)  # how the training log was read
    memory: Memory | None = None  # what `update` and `forget` need
    new_items: int = 0  # how many of the last `ids.items` have no events, and are offered for their attributes
    unseen: Listing = field(default_factory=Listing)  # the catalogue's other items, which this model cannot offer

    @property
    def learned_ids(self) -> Ids:
        """Without the new items, which an update numbers afresh."""
        return self.ids._replace(items=Vocabulary(self.ids.items.ids[: len(self.ids.items) - self.new_items]))

    @property
    def listing(self) -> Listing:
        """Every catalogue row that the model holds."""
        return self.unseen.over(Listing(self.ids.items, self.catalogue))

    def __repr__(self) -> str:
        return f"Recommender({self.training.model}, {len(self.ids.items):,} items)"

    def recommend(
        self,
        items: Iterable[object] = (),
        k: int = 20,
        user: object = None,
        exclude_seen: bool = False,
        *,
        event_types: Iterable[object] | None = None,
        times: Iterable[object] | None = None,
        explain: bool = False,
        **rules: Any,
    ) -> Recommendations:
        """The `k` items most likely to follow `items`, which are a session's ids from oldest to latest.

        `event_types` and `times` (datetimes, ISO text or epochs) hold one entry for each item. With them, the answer is
        the one that `evaluate` scores for a log that has those columns.

        `rules` are `allow`, `exclude`, `where`, `cap` and `boost`, as in `where={"price": {"max": 50}}` or
        `cap={"category": 2}`. They apply before the list is cut to `k`.
        """
        if explain and not self.ranker.scorer.explains:
            able = " or ".join(name for name in model_names() if scorer_class(name).explains)
            raise NextItemError(f"{self.training.model} cannot explain its answers. Train {able}, which can.")
        asked = self.question(items, k, self.rules(exclude_seen, rules), user, event_types, times, explain)
        return self.answer([asked])[0]

    def rules(self, exclude_seen: bool = False, steering: Steering | dict[str, Any] | None = None) -> Rules:
        if isinstance(steering, dict):
            steering = Steering.checked(steering) if steering else None
        return self._selector.rules(steering, exclude_seen)

    @cached_property
    def _selector(self) -> Selector:
        return Selector(self.ids.items, self.catalogue)

    def question(
        self,
        items: Iterable[object],
        k: int,
        rules: Rules,
        user: object = None,
        event_types: Iterable[object] | None = None,
        times: Iterable[object] | None = None,
        explain: bool = False,
    ) -> Question:
        """The half of `recommend` that can refuse a request, so that one bad request cannot spoil a batch."""
        ids = [as_id(item) for item in listed(items)]
        indices = self.ids.items.encode(ids)
        session = session_of(self.ids, indices, user, event_types, times, self.layout.get("time_format"))
        unknown = list(dict.fromkeys(id_ for id_, item in zip(ids, indices.tolist(), strict=True) if item == UNKNOWN))
        return Question(session, unknown, checked_k(k), rules, explain)

    def answer(self, questions: Sequence[Question]) -> list[Recommendations]:
        """Questions that differ only in their sessions and users are ranked together."""
        alike: dict[tuple[int, Rules, bool, bool], list[int]] = {}
        for number, (session, _, k, rules, _) in enumerate(questions):
            alike.setdefault((k, rules, session.times is None, session.event_types is None), []).append(number)
        results = {}
        for (k, rules, *_), numbers in alike.items():
            prefixes = Sessions.joined([questions[number].session for number in numbers]).whole()
            answers = self.ranker.rank(prefixes, k, rules)
            for row, number in enumerate(numbers):
                results[number] = self._spelled(questions[number], answers, row)
        return [results[number] for number in range(len(questions))]

    def _spelled(self, question: Question, answers: Answers, row: int) -> Recommendations:
        names, title, seen = self.ids.items.ids, self.catalogue.title, set(question.session.items.tolist())
        best = zip(answers.items[row].tolist(), answers.scores[row].tolist(), strict=True)
        reasons = None
        if question.explain:
            own = Answers(*(part[row : row + 1] for part in answers))
            reasons = self.ranker.explain(question.session.whole(), own, lambda item: title(item) or names[item])
        return Recommendations(
            [
                Recommendation(names[item], score, rank, item in seen, title(item))
                for rank, (item, score) in enumerate(best, 1)
                if item != UNKNOWN
            ],
            question.unknown,
            FALLBACK if answers.fell_back[row] else None,
            reasons,
        )

    def recommend_batches(
        self,
        log: Log,
        k: int = 20,
        exclude_seen: bool = False,
        *,
        ranked_by: Callable[..., Iterator[tuple[slice, Answers]]] | None = None,
        **rules: Any,
    ) -> "pa.RecordBatchReader":
        """The long table of `nextitem.recommend_sessions` as a stream, so that its size does not matter.

        `ranked_by` takes the place of `Ranker.rank_in_batches`, to do that work elsewhere.
        """
        import pyarrow as pa

        from nextitem.core.arrow import from_numpy, from_texts

        k, item_ids = checked_k(k), from_texts(self.ids.items.ids)
        compiled = self.rules(exclude_seen, rules)
        labels = {"session_id": from_texts(log.session_ids)}
        if len(labels["session_id"].unique()) < len(log.session_ids):  # several users have a session of one name
            users = log.sessions.users
            labels["user_id"] = pa.array(log.ids.users.ids, pa.string()).take(pa.array(users, mask=users == UNKNOWN))
        columns = [("item_id", pa.string()), ("score", pa.float32()), ("rank", pa.int64())]
        schema = pa.schema([(name, pa.string()) for name in labels] + columns)

        def batches() -> Iterator["pa.RecordBatch"]:
            prefixes = log.sessions_in(self.ids).whole()
            for batch, answers in (ranked_by or self.ranker.rank_in_batches)(prefixes, k, compiled):
                rows, places = np.nonzero(answers.items != UNKNOWN)
                numbers = batch.start + rows, answers.items[rows, places], answers.scores[rows, places], places + 1
                sessions, items, *best = map(from_numpy, numbers)
                named = [label.take(sessions) for label in labels.values()]
                yield pa.record_batch([*named, item_ids.take(items), *best], schema)

        return pa.RecordBatchReader.from_batches(schema, batches())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, atomically. It needs neither the log nor the device that made it."""
        arrays = {name: vocabulary.to_array() for name, vocabulary in self.ids._asdict().items()} | {
            "catalogue": self.catalogue.to_array(),
            "item_counts": self.ranker.item_counts,
            "fingerprints": self.fingerprints,
        }
        values: dict[str, Any] = {"training": self.training.to_dict(), "layout": self.layout}
        if self.new_items:
            values["new_items"] = self.new_items
        if plugin := plugin_of(self.training.model):
            values["plugin"] = plugin.origin
        arrays |= {name: array for name in _FRESHNESS if (array := getattr(self.ranker, name)) is not None}
        parts = {"scorer": self.ranker.scorer.state()} | ({"memory": self.memory.state()} if self.memory else {})
        if len(self.unseen.items):
            parts["unseen"] = State(arrays=self.unseen.to_arrays())
        write_state(State(values, arrays, parts), path)


def load(path: str | os.PathLike[str]) -> Recommender:
    """The model that `Recommender.save` or `nextitem train` wrote."""
    state = read_state(path)
    training, arrays = Training(**state.values["training"]), state.arrays
    check_present(training.model, state.values.get("plugin"))
    model = scorer_class(training.model)
    scorer = model.restore(state.parts["scorer"], model.Config.parse(training.settings))
    freshness = {name: arrays.get(name) for name in _FRESHNESS}
    return Recommender(
        Ranker(scorer, arrays["item_counts"], training.keep_reloads, **freshness, only_new=bool(training.target)),
        Ids(*(Vocabulary.from_array(arrays[name]) for name in Ids._fields)),
        training,
        arrays["fingerprints"],
        Catalogue.from_array(arrays["catalogue"]),
        state.values["layout"],
        Memory.restore(state.parts["memory"]) if "memory" in state.parts else None,
        state.values.get("new_items", 0),
        Listing.from_arrays(state.parts["unseen"].arrays) if "unseen" in state.parts else Listing(),
    )


def checked_k(k: int) -> int:
    if not isinstance(k, Integral) or not 1 <= k <= MAX_K:
        raise NextItemError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
    return int(k)
