"""A model rebuilt around a changed memory: the step that `update` and `forget` share."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nextitem.core.catalogue import Listing
from nextitem.core.errors import NextItemError
from nextitem.core.log import Ids, Log
from nextitem.core.memory import Memory
from nextitem.core.ordering import counts_of, stable_order
from nextitem.core.scorer import Scorer, TrainingData
from nextitem.recommender import Recommender
from nextitem.workflow.ageing import freshened
from nextitem.workflow.training import packaged, training_data


def memory_of(model: Recommender) -> Memory:
    if model.memory is None:
        raise NextItemError("This model does not hold the sessions that it learned. Make it with `nextitem train`.")
    return model.memory


def relearned(
    model: Recommender, memory: Memory, ids: Ids, listing: Listing, learn: Callable[[TrainingData], Scorer]
) -> Recommender:
    sessions, before = memory.sessions, model.training
    log = Log(sessions, ids, np.empty(0, object), layout=model.layout).with_listing(listing)
    data = training_data(log, before.keep_reloads, before.target)
    scorer = learn(data)
    training = replace(
        before,
        events=len(sessions.items),
        sessions=len(sessions),
        items=len(ids.items),
        users=int(np.count_nonzero(counts_of(sessions.users, len(ids.users)))),
        trained_until=None if sessions.times is None else int(sessions.times.max()),
        notes=scorer.notes,
    )
    rebuilt = packaged(scorer, data, log, training, model.fingerprints)
    ranker = freshened(rebuilt.ranker, memory, len(ids.items)) if memory.periods else rebuilt.ranker
    if sessions.times is not None:  # sessions that went on, or came late, were learned last
        memory = memory.take(stable_order(sessions.times[sessions.offsets[:-1]]))
    return replace(rebuilt, ranker=ranker, memory=memory)
