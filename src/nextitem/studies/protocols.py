"""The ways in which papers cut a dataset, other than by time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nextitem.core.log import Log
from nextitem.core.ragged import row_of
from nextitem.data.datasets.building import Parts
from nextitem.studies.splits import Split

FOLDS = 5
_QUICK_ITEMS = 300
_QUICK_SESSIONS = 600


def disjoint_folds(whole: Log) -> list[Split]:
    """Each fifth of the sessions is held out once, but for those without which training would lack a user or item."""
    random = np.random.default_rng(0)
    folds = random.permutation(len(whole.sessions)) % FOLDS
    splits = []
    for fold in range(FOLDS):
        trained = folds != fold
        for ids, rows in _owners(whole):
            missing = ~np.isin(ids, ids[trained[rows]])
            trained[_one_each(ids[missing], rows[missing], random)] = True
        splits.append(_halved(whole, trained, random.permutation(np.flatnonzero(~trained))))
    return splits


def overlapping_draws(whole: Log) -> list[Split]:
    """COCO's five independent draws of a fifth. A user's lowest-numbered session is never scored."""
    random, count = np.random.default_rng(0), len(whole.sessions)
    by_number = np.argsort(whole.session_ids.astype(np.int64))
    scorable = np.delete(by_number, np.unique(whole.sessions.users[by_number], return_index=True)[1])
    splits = []
    for _ in range(FOLDS):
        trained = np.zeros(count, bool)
        for ids, rows in _owners(whole):
            trained[_one_each(ids, rows, random)] = True
        trained[random.permutation(np.flatnonzero(~trained))[count // FOLDS :]] = True
        splits.append(_halved(whole, trained, scorable[~trained[scorable]]))
    return splits


def _owners(log: Log) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Users and then items, each beside the session in which it occurs."""
    yield log.sessions.users, np.arange(len(log.sessions))
    yield log.sessions.items, row_of(log.sessions.offsets)


def _one_each(ids: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    order = random.permutation(len(ids))
    return rows[order][np.unique(ids[order], return_index=True)[1]]


def _halved(whole: Log, trained: np.ndarray, held_out: np.ndarray) -> Split:
    validation, test = np.sort(held_out[::2]), np.sort(held_out[1::2])
    return Split(whole.take(np.flatnonzero(trained)), whole.take(test), whole.take(validation), numbers=test)


def up_to_position(split: Split, last: int) -> Split:
    """Scores only the targets at positions 2 to `last` of their session."""

    def cut(log: Log) -> Log:
        offsets = log.sessions.offsets
        return log.keep_events(np.arange(offsets[-1]) - offsets[row_of(offsets)] < last)

    return replace(split, test=cut(split.test), validation=split.validation and cut(split.validation))


def shuffled(log: Log) -> Log:
    """Events at one time in a random order. Without times, that is each whole session."""
    sessions = log.sessions
    noise = np.random.default_rng(0).random(len(sessions.items))
    order = np.lexsort((noise, *([] if sessions.times is None else [sessions.times]), row_of(sessions.offsets)))
    return replace(log, sessions=replace(sessions, items=sessions.items[order])).take(np.arange(len(sessions)))


def shrunk(parts: Parts) -> Parts:
    """A few hundred sessions on the most popular items, for a smoke run."""
    counts = np.bincount(parts.train.sessions.items)
    popular = parts.train.ids.items.decode(np.argsort(-counts, kind="stable")[:_QUICK_ITEMS])

    def small(log: Log) -> Log:
        log = log.keep_events(np.isin(log.sessions.items, log.ids.items.encode(popular)))
        return log.take(np.flatnonzero(log.sessions.lengths > 1)[-_QUICK_SESSIONS:])

    return parts.each(small)
