"""A model file and the previous model that is kept beside it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path, check_writable, locked
from nextitem.recommender import Recommender, load
from nextitem.workflow.forgetting import forgotten_in, without_users
from nextitem.workflow.restocking import with_listing


def previous_of(path: str | os.PathLike[str]) -> Path:
    path = Path(path).resolve()
    return path.with_name(f"{path.stem}.previous{path.suffix}")


@contextmanager
def _turn_at(path: str | os.PathLike[str]) -> Iterator[None]:
    """Commands that change one model take turns, or a long update would undo what another did meanwhile."""
    check_writable(path)
    with ExitStack() as stack:
        with suppress(OSError):  # loading the file will say what is wrong with it
            stack.enter_context(locked(os.fspath(path), os.O_RDONLY))
        yield


@contextmanager
def holding(path: str | os.PathLike[str]) -> Iterator[Recommender]:
    """The model at `path`, whose turn lasts until that file is replaced. So it is to be written last."""
    with _turn_at(path):
        yield load(path)


def replace_keeping_previous(path: str | os.PathLike[str], model: Recommender) -> None:
    with atomic_path(previous_of(path)) as copy:
        shutil.copyfile(path, copy)
    shutil.copymode(path, previous_of(path))
    model.save(path)


def rollback(path: str | os.PathLike[str]) -> Recommender:
    """Puts back the model from before the latest update. Stock stays as it is, and forgotten users stay forgotten."""
    with _turn_at(path):
        if not previous_of(path).exists():
            raise NextItemError(f"There is no {previous_of(path)} to go back to. `nextitem update` keeps one.")
        model = without_users(load(previous_of(path)), forgotten_in(path))
        with suppress(NextItemError):  # the file may be what is wrong
            model = with_listing(model, load(path).listing)
        model.save(path)
    return model


def forget_in_files(path: str | os.PathLike[str], marks: np.ndarray) -> dict[str, int]:
    """How many sessions each of the two models lost."""

    def rewrite(file: str | os.PathLike[str], model: Recommender) -> int:
        if (changed := without_users(model, marks)) is not model:
            changed.save(file)
        return model.training.sessions - changed.training.sessions

    with holding(path) as current:
        previous = previous_of(path)
        lost = {"previous_model_sessions": rewrite(previous, load(previous))} if previous.exists() else {}
        return {"model_sessions": rewrite(path, current)} | lost
