"""The data of a run, and the rules under which it is scored."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nextitem.core.log import Log
from nextitem.core.vocabulary import UNKNOWN


@dataclass(frozen=True, eq=False)
class Split:
    """Without `validation`, training holds out its newest sessions as it always does."""

    train: Log
    test: Log
    validation: Log | None = None
    keep_reloads: bool = False
    rules: dict[str, bool] = field(default_factory=dict)  # those fields of `Rules` that are on
    numbers: np.ndarray | None = None  # [test sessions] what tells them apart from the sessions of other folds

    @cached_property
    def checksum(self) -> str:
        """Of all that can change a result, and of nothing that depends on the machine."""
        digest = hashlib.sha256(repr((self.keep_reloads, sorted(self.rules))).encode())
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
        return {"checksum": self.checksum, "keep_reloads": self.keep_reloads, **self.rules, **sizes}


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
