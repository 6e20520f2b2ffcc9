"""The scorers that `auto` draws on."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from nextitem.core.scorer import Run, Scorer, TrainingData
from nextitem.core.settings import Settings
from nextitem.core.trends import RECENT
from nextitem.core.vocabulary import UNKNOWN
from nextitem.counting.content import Content
from nextitem.counting.covisit import Covisit
from nextitem.counting.pop import Pop, PopConfig
from nextitem.counting.recent import Recent
from nextitem.counting.terms import fields_of
from nextitem.counting.userpop import UserPop
from nextitem.counting.vstan import VSTAN
from nextitem.neural import approximate
from nextitem.neural.models.attention import Attention
from nextitem.neural.models.dtc import DTC
from nextitem.neural.models.gru4rec import GRU4Rec
from nextitem.neural.scorer import scorer_for

MAIN, CONTENT = "attention", "content"
_RETURNING_SHARE = 0.05
_LARGE_SLICE = 20_000
_VAST_EVENTS = 3_000_000


class Candidates(Settings):
    attention: int = Field(80, ge=20, le=1000)
    """How many candidates the network proposes."""
    gru4rec: int = Field(30, ge=0, le=1000)
    """How far down the recurrent network's order of those counts. It proposes none, and is used on large logs."""
    vstan: int = Field(40, ge=0, le=1000)
    """How many similar sessions propose. 0 turns a source off."""
    covisit: int = Field(20, ge=0, le=1000)
    """How many the counts of what follows what propose."""
    recent: int = Field(50, ge=0, le=1000)
    """How many of the session's own items are proposed."""
    trending: int = Field(5, ge=0, le=1000)
    """How many of the lately popular items are proposed."""
    content: int = Field(30, ge=0, le=100)
    """How many the catalogue's attributes propose. Items that have no events need this source."""
    userpop: int = Field(30, ge=0, le=1000)
    """How many of the user's own items are proposed, where users return."""
    dtc: int = Field(40, ge=0, le=1000)
    """How many the network that knows the user proposes, where users return."""


class Trending(Pop):
    @classmethod
    def fit(cls, data: TrainingData, config: PopConfig, run: Run) -> Self:
        popularity = np.exp(2 * data.trends[:, RECENT])
        return cls(config, popularity, np.argsort(-popularity, kind="stable").astype(np.int32))


def users_return(data: TrainingData) -> bool:
    users = data.sessions.users[data.sessions.users != UNKNOWN]
    return len(users) - len(np.flatnonzero(np.bincount(users))) >= _RETURNING_SHARE * len(data.sessions)


def _is_large(data: TrainingData) -> bool:
    """Whether the ranker will have cases enough to gain from a second network that knows no more than the first."""
    return data.validation is not None and len(data.validation) >= _LARGE_SLICE and not _is_vast(data)


def _is_vast(data: TrainingData) -> bool:
    """Whether a further network would take too long to train, or to answer."""
    return data.sizes.items >= approximate.LEAST_ITEMS or len(data.sessions.items) > _VAST_EVENTS


def _suits_dtc(data: TrainingData) -> bool:
    return users_return(data) and not _is_vast(data)


class Source(NamedTuple):
    scorer: type[Scorer]
    cost: float  # of a query, where the main network has 1. It is fixed, so that a seed always gives one model.
    depth: int = 0  # how far down its list the other sources' candidates are looked up
    settings: dict[str, Any] = {}  # noqa: RUF012
    applies: Callable[[TrainingData], bool] = lambda data: True
    proposes: bool = True  # a network that only scores the others' candidates is spared a pass over the catalogue
    takes_all: bool = False  # whether it is given the whole log, and not only its newest `max_events`


SOURCES = {
    "covisit": Source(Covisit, 0.1, 100, takes_all=True),
    "vstan": Source(VSTAN, 0.3, 200),
    "recent": Source(Recent, 0.0),
    "trending": Source(Trending, 0.05),
    CONTENT: Source(Content, 0.0, 100, applies=lambda data: bool(fields_of(data.catalogue))),  # never dropped
    "userpop": Source(UserPop, 0.0, 100, applies=users_return),
    MAIN: Source(scorer_for(Attention), 1.0, takes_all=True),
    "gru4rec": Source(
        scorer_for(GRU4Rec),
        4.0,  # which counts its training in every update too
        settings={"epochs": 5, "least_epochs": 5},
        applies=_is_large,
        proposes=False,
        takes_all=True,
    ),
    "dtc": Source(scorer_for(DTC), 1.5, settings={"preset": "best", "epochs": 8}, applies=_suits_dtc, takes_all=True),
}
