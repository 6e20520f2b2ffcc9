"""One run of one model, and the folder in which finished runs are kept."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nextitem.core.files import atomic_path
from nextitem.registry import plugin_of
from nextitem.studies.splits import Split


@dataclass(frozen=True, eq=False)
class Job:
    split: Split
    model: str
    settings: dict[str, Any]  # all of them, so that a changed default makes another run
    seed: int
    trial: bool = False  # a trial is scored on validation data only
    as_part: bool = False  # as in `Plan`
    part: Job | None = None  # one that is run first in the same process, and whose network this one takes over

    @cached_property
    def key(self) -> str:
        plugin = plugin_of(self.model)
        further = [*(["part"] if self.as_part else []), *([plugin.checksum] if plugin else [])]
        facts = [self.split.checksum, self.model, self.settings, self.seed, self.trial, *further]
        identity = json.dumps(facts, sort_keys=True)
        return f"{self.model}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


@dataclass(frozen=True)
class Runs:
    """A run is `KEY.json` with its figures and `KEY.npz` with its arrays, or else `KEY.failed` with the reason."""

    folder: Path

    def __contains__(self, key: str) -> bool:
        return self._path(key, "json").is_file()

    def save(self, key: str, record: dict[str, Any], arrays: dict[str, Any]) -> None:
        if arrays:
            with atomic_path(self._path(key, "npz")) as temporary:
                np.savez_compressed(temporary, **arrays)
        with atomic_path(self._path(key, "json")) as temporary:  # last, since it says that the run is whole
            temporary.write_text(json.dumps(record))
        self._path(key, "failed").unlink(missing_ok=True)

    def fail(self, key: str, reason: str) -> None:
        with atomic_path(self._path(key, "failed")) as temporary:
            temporary.write_text(reason, "utf-8")

    def record(self, key: str) -> dict[str, Any]:
        return json.loads(self._path(key, "json").read_text())

    def arrays(self, key: str) -> dict[str, np.ndarray]:
        """`ranks` and `sessions` [cases]; `examples` [sampled cases, 5], which number the training log's items; and
        for a network `item_space` [sampled items, 2] with their `item_counts`.
        """
        with np.load(self._path(key, "npz")) as arrays:
            return dict(arrays)

    def failure(self, key: str) -> str | None:
        path = self._path(key, "failed")
        return path.read_text("utf-8") if path.is_file() else None

    def _path(self, key: str, suffix: str) -> Path:
        return self.folder / f"{key}.{suffix}"
