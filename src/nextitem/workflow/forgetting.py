"""Taking users out of a model, and keeping them out."""

import os
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.core.memory import Memory, marks_of
from nextitem.core.scorer import Run
from nextitem.core.vocabulary import Vocabulary
from nextitem.model_file import read_state
from nextitem.recommender import Recommender
from nextitem.workflow.relearning import memory_of, relearned


def without_users(model: Recommender, marks: np.ndarray) -> Recommender:
    """The model less the users with these marks, which it keeps in order to refuse their later events."""
    memory = memory_of(model)
    if np.isin(marks, memory.forgotten).all():
        return model
    memory = replace(memory, forgotten=np.union1d(memory.forgotten, marks))
    users = _users_marked(model.ids.users, marks)
    if not len(users):
        return replace(model, memory=memory)
    memory = memory.take(np.flatnonzero(~np.isin(memory.sessions.users, users)))
    if not (memory.sessions.lengths > 1).any():
        raise NextItemError("The model has learned from nobody else, so nothing would be left of it. Delete its file.")
    names = list(model.ids.users.ids)
    for user in users.tolist():
        names[user] = f" {user}"  # it holds the place, and no id begins with a space
    ids, scorer = model.learned_ids._replace(users=Vocabulary(names)), model.ranker.scorer
    run = Run(model.training.seed, "cpu")
    return relearned(model, memory, ids, model.listing, lambda data: scorer.forget(data, users, run))


def without_sessions_of(log: Log, marks: np.ndarray) -> Log:
    users = _users_marked(log.ids.users, marks)
    return log.take(np.flatnonzero(~np.isin(log.sessions.users, users))) if len(users) else log


def forgotten_in(path: str | os.PathLike[str]) -> np.ndarray:
    """The marks that a model at `path` holds, if there is one, for the model that is to take its place."""
    with suppress(NextItemError, KeyError):
        return np.array(Memory.restore(read_state(path).parts["memory"]).forgotten)
    return np.empty(0, np.int64)


def _users_marked(users: Vocabulary, marks: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.isin(marks_of(users.ids if len(marks) else ()), marks))
