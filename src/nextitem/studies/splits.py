"""The data of a run, and the rules under which it is scored."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nextitem.core.log import Log
from nextitem.core.vocabulary import UNKNOWN
from nextitem.data.datasets.names import is_dataset


@dataclass(frozen=True, eq=False)
class Split:
    """Without `validation`, training holds out its newest sessions as it always does."""

    train: Log
    test: Log
    validation: Log | None = None
    keep_reloads: bool = False
    rules: dict[str, bool] = field(default_factory=dict)  # those fields of `Rules` that are on
    numbers: np.ndarray | None = None  # [test sessions] what tells them apart from the sessions of other folds
    target: str | None = None  # the event type to predict

    @cached_property
    def checksum(self) -> str:
        """Of all that can change a result, and of nothing that depends on the machine."""
        digest = hashlib.sha256(repr((self.keep_reloads, sorted(self.rules))).encode())
        digest.update((self.target or "").encode())
        for log in filter(None, (self.train, self.test, self.validation)):
            digest.update(repr(log.layout.get("session_cap")).encode())
            arrays = [*log.sessions.to_arrays().values(), *(ids.to_array() for ids in log.ids)]
            for array in (*arrays, log.listing.items.to_array(), log.listing.catalogue.to_array()):
                digest.update(len(array).to_bytes(8))
                digest.update(array.astype("<i8").data)
        return digest.hexdigest()[:16]

    def describe(self) -> dict[str, Any]:
        logs = {"train": self.train, "validation": self.validation, "test": self.test}
        sizes = {name: statistics(log) for name, log in logs.items() if log is not None}
        rules = {"target": self.target, **self.rules} if self.target else self.rules
        return {"checksum": self.checksum, "keep_reloads": self.keep_reloads, **rules, **sizes}


def has_own_test(source: Any) -> bool:
    """A dataset's bare name stands for its training part, and brings a test part."""
    return is_dataset(source) and ":" not in source


def statistics(log: Log) -> dict[str, float]:
    sessions, sizes = log.sessions, log.ids.sizes
    facts: dict[str, float] = {"events": len(sessions.items), "sessions": len(sessions), "items": sizes.items}
    facts["mean session length"] = round(float(sessions.lengths.mean()), 2)
    if sizes.users:
        users = sessions.users.repeat(sessions.lengths).astype(np.int64)
        pairs = len(np.unique((users * sizes.items + sessions.items)[users != UNKNOWN]))
        facts["users"] = sizes.users
        facts["sessions per user"] = round(int((sessions.users != UNKNOWN).sum()) / sizes.users, 2)
        facts["items per user"] = round(pairs / sizes.users, 2)
    return facts


def period(log: Log) -> dict[str, str]:
    if (times := log.sessions.times) is None:
        return {}
    first, last = (str(np.datetime64(int(time), "us").astype("datetime64[D]")) for time in (times.min(), times.max()))
    return {"from": first, "to": last}


def oddities(log: Log) -> Iterator[str]:
    """Only counts. The reader's own messages may quote a row or a path, and a report gets passed around."""
    sessions = log.sessions
    if log.dropped:
        yield f"Rows dropped in reading: {', '.join(f'{reason}: {count:,}' for reason, count in log.dropped.items())}."
    if sessions.times is None:
        yield "The log has no times, so its order stands for time."
    if (single := (sessions.lengths == 1).mean()) >= 0.01:
        yield f"{single:.1%} of the sessions have one event, and so no case."
    if (reloads := sessions.reloads().sum() / max(len(sessions.items) - len(sessions), 1)) >= 0.01:
        yield f"{reloads:.1%} of the steps are reloads, which stay on the same item."
    if (longest := int(sessions.lengths.max())) > 200:
        yield f"The longest session has {longest:,} events, and may be a bot's."
