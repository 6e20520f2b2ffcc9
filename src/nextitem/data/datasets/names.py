"""A dataset's name in place of a log: `tmall`, or one part of it, as in `tmall:test`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nextitem.core.errors import NextItemError, unknown_name
from nextitem.core.log import Log
from nextitem.data.datasets.building import DatasetLog, Parts
from nextitem.data.datasets.known import DATASETS
from nextitem.data.datasets.pickles import is_pickle, read_pickle
from nextitem.data.datasets.store import Dataset


def dataset_named(name: str) -> Dataset:
    if name.lower() not in DATASETS:
        raise unknown_name("dataset", name, DATASETS)
    return DATASETS[name.lower()]


def is_dataset(source: Any) -> bool:
    """A file or folder of the same name wins, unless it is the dataset's own folder."""
    dataset = DATASETS.get(source.partition(":")[0].lower()) if isinstance(source, str) else None
    if dataset is None:
        return False
    return not os.path.exists(source) or Path(source).resolve() in map(Path.resolve, dataset.folders)


def protocol_of(source: Any) -> dict[str, Any]:
    """What a source wants of training, unless the user says otherwise. The papers count reloads as targets."""
    return {"keep_reloads": True} if isinstance(source, DatasetLog) or is_dataset(source) else {}


def own_validation(log: Log) -> Log | None:
    return log.validation if isinstance(log, DatasetLog) else None


def load_dataset(name: str) -> Parts:
    edition, folder = dataset_named(name).fetch()
    parts = edition.build(*edition.paths(folder))
    return parts.each(lambda log: replace(log, messages=(edition.note,) if edition.note else ()))


def read_prepared(source: Any, for_model: bool, options: Mapping[str, Any]) -> Log | None:
    """The log of a dataset's name or of a pickled file, or None for any other source.

    A bare name is the training part, but the test part when it is read for a model that is already trained.
    """
    named = is_dataset(source)
    if not named and not is_pickle(source):
        return None
    if stated := [name for name, value in options.items() if value is not None and (name, value) != ("ties", "keep")]:
        raise NextItemError(f"{source} comes ready as sessions, so {stated[0]} cannot apply. Leave that option out.")
    if not named:
        return read_pickle(Path(source))
    name, _, part = source.lower().partition(":")
    parts = {label: log for label, log in load_dataset(name)._asdict().items() if log is not None}
    part = part or ("test" if for_model else "train")
    if part not in parts:
        raise unknown_name(f"part of {name}", part, parts)
    log = replace(parts[part], messages=(f"Using {name}:{part}.", *parts[part].messages))
    return DatasetLog.of(log, parts.get("validation") if part == "train" else None)
