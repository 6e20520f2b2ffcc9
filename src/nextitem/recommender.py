"""A trained model as its user sees it: ids in, ids out. It is the one thing that is saved and served."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from nextitem.core.catalogue import Catalogue
from nextitem.core.errors import NextItemError
from nextitem.core.log import Ids, Log
from nextitem.core.ranker import FALLBACK, Ranker, Rules
from nextitem.core.request import listed, session_of
from nextitem.core.results import Recommendation, Recommendations, Training
from nextitem.core.scorer import State
from nextitem.core.vocabulary import UNKNOWN, Vocabulary, as_id
from nextitem.model_file import read_state, write_state
from nextitem.registry import model_names, scorer_class

if TYPE_CHECKING:
    import pyarrow as pa

MAX_K = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    ranker: Ranker
    ids: Ids
    training: Training
    fingerprints: np.ndarray  # of the sessions trained on, which `evaluate` skips
    catalogue: Catalogue = field(default_factory=Catalogue)
    layout: dict[str, Any] = field(default_factory=dict)  # how the training log was read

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
    ) -> Recommendations:
        """The `k` items most likely to follow `items`, which are a session's ids from oldest to latest.

        `event_types` and `times` (datetimes, ISO text or epochs) hold one entry for each item. With them, the answer is
        the one that `evaluate` scores for a log that has those columns.
        """
        if explain and not self.ranker.scorer.explains:
            able = " or ".join(name for name in model_names() if scorer_class(name).explains)
            raise NextItemError(f"{self.training.model} cannot explain its answers. Train {able}, which can.")
        session = [as_id(item) for item in listed(items)]
        indices = self.ids.items.encode(session)
        prefix = session_of(self.ids, indices, user, event_types, times, self.layout.get("time_format")).whole()
        answers = self.ranker.rank(prefix, checked_k(k), Rules(exclude_seen))
        names, title, known = self.ids.items.ids, self.catalogue.title, indices.tolist()
        seen = set(known)
        best = zip(answers.items[0].tolist(), answers.scores[0].tolist(), strict=True)
        return Recommendations(
            [
                Recommendation(names[item], score, rank, item in seen, title(item))
                for rank, (item, score) in enumerate(best, 1)
                if item != UNKNOWN
            ],
            list(dict.fromkeys(id_ for id_, item in zip(session, known, strict=True) if item == UNKNOWN)),
            FALLBACK if answers.fell_back[0] else None,
            self.ranker.explain(prefix, answers, lambda item: title(item) or names[item]) if explain else None,
        )

    def recommend_batches(self, log: Log, k: int = 20, exclude_seen: bool = False) -> "pa.RecordBatchReader":
        """The long table of `nextitem.recommend_sessions` as a stream, so that its size does not matter."""
        import pyarrow as pa

        k, item_ids = checked_k(k), pa.array(self.ids.items.ids, pa.string())
        labels = {"session_id": pa.array(log.session_ids, pa.string())}
        if len(labels["session_id"].unique()) < len(log.session_ids):  # several users have a session of one name
            users = log.sessions.users
            labels["user_id"] = pa.array(log.ids.users.ids, pa.string()).take(pa.array(users, mask=users == UNKNOWN))
        columns = [("item_id", pa.string()), ("score", pa.float32()), ("rank", pa.int64())]
        schema = pa.schema([(name, pa.string()) for name in labels] + columns)

        def batches() -> Iterator["pa.RecordBatch"]:
            prefixes = log.sessions_in(self.ids).whole()
            for batch, answers in self.ranker.rank_in_batches(prefixes, k, Rules(exclude_seen)):
                rows, places = np.nonzero(answers.items != UNKNOWN)
                best = [item_ids.take(answers.items[rows, places]), answers.scores[rows, places], places + 1]
                yield pa.record_batch([label.take(batch.start + rows) for label in labels.values()] + best, schema)

        return pa.RecordBatchReader.from_batches(schema, batches())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, atomically. It needs neither the log nor the device that made it."""
        arrays = {name: vocabulary.to_array() for name, vocabulary in self.ids._asdict().items()} | {
            "catalogue": self.catalogue.to_array(),
            "item_counts": self.ranker.item_counts,
            "fingerprints": self.fingerprints,
        }
        values = {"training": self.training.to_dict(), "layout": self.layout}
        write_state(State(values, arrays, {"scorer": self.ranker.scorer.state()}), path)


def load(path: str | os.PathLike[str]) -> Recommender:
    """The model that `Recommender.save` or `nextitem train` wrote."""
    state = read_state(path)
    training, arrays = Training(**state.values["training"]), state.arrays
    model = scorer_class(training.model)
    scorer = model.restore(state.parts["scorer"], model.Config.parse(training.settings))
    return Recommender(
        Ranker(scorer, arrays["item_counts"], training.keep_reloads),
        Ids(*(Vocabulary.from_array(arrays[name]) for name in Ids._fields)),
        training,
        arrays["fingerprints"],
        Catalogue.from_array(arrays["catalogue"]),
        state.values["layout"],
    )


def checked_k(k: int) -> int:
    if not isinstance(k, Integral) or not 1 <= k <= MAX_K:
        raise NextItemError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
    return int(k)
