"""Batch recommendations on Ray: sessions go out in pieces, and their answers come back in order."""

import pickle
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.ranker import Answers, Ranker, Rules
from nextitem.core.sessions import Prefixes
from nextitem.core.threads import limit_threads
from nextitem.recommender import Recommender, load
from nextitem.workflow.cluster import DIED, Cluster

_TASK_SESSIONS, _TASK_ANSWERS = 2048, 4_000_000  # one of the ranker's batches, so that even the rounding is the same
_AHEAD = 2  # tasks a slot, counting those whose answers wait for an earlier one

_loaded: dict[str, tuple[Ranker, Rules]] = {}  # a worker's latest model


def rank_on(
    cluster: Cluster, model: Recommender, prefixes: Prefixes, k: int, rules: Rules
) -> Iterator[tuple[slice, Answers]]:
    """`Ranker.rank_in_batches`, for prefixes that are whole sessions."""
    with tempfile.TemporaryDirectory() as folder:
        replace(model, memory=None).save(path := Path(folder, "model.nxt"))
        shared = uuid.uuid4().hex, cluster.share(np.fromfile(path, np.uint8)), cluster.share(pickle.dumps(rules))
    size = min(_TASK_SESSIONS, _TASK_ANSWERS // min(k, len(model.ids.items)))
    batches = [slice(start, start + size) for start in range(0, len(prefixes), size)]
    ended: dict[int, Answers] = {}
    sent = 0
    for number, batch in enumerate(batches):
        while sent < min(number + _AHEAD * cluster.slots, len(batches)):
            sessions = pickle.dumps(prefixes.sessions.take(prefixes.rows[batches[sent]]))
            cluster.start(sent, model.training.model, _rank, *shared, sessions, k, cluster.threads)
            sent += 1
        while number not in ended:
            tag, answers = cluster.collect()
            if answers is None:
                raise NextItemError(
                    f"A batch of sessions failed. {DIED} Try more --threads, so that each machine holds fewer models."
                )
            ended[tag] = answers
        yield batch, ended.pop(number)


def _rank(name: str, file: np.ndarray, rules: np.ndarray, sessions: bytes, k: int, threads: int) -> Answers:
    """Arrays come pickled, because Ray's own are read-only, and Numba would compile every kernel again for those."""
    with limit_threads(threads):
        if name not in _loaded:
            _loaded.clear()
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # The map outlives the file's name.
                file.tofile(path := Path(folder, "model.nxt"))
                _loaded[name] = load(path).ranker, pickle.loads(rules.data)
        ranker, compiled = _loaded[name]
        parts = [answers for _, answers in ranker.rank_in_batches(pickle.loads(sessions).whole(), k, compiled)]
    return Answers(*map(np.concatenate, zip(*parts, strict=True)))
