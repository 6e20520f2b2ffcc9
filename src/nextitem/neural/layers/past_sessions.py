"""The latest sessions of a batch's users, laid out for networks that read them one by one."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from nextitem.core.history import Past
from nextitem.core.ragged import row_of
from nextitem.core.sessions import Prefixes
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig, Share


class PastSessionsConfig(NetworkConfig):
    history_sessions: int = Field(10, ge=1, le=1000)
    """How many of the user's latest sessions are read."""
    history_length: int = Field(20, ge=1, le=10_000)
    """How many of the latest events of each."""
    input_dropout: Share = 0.4
    """Dropout on the items' vectors."""
    state_dropout: Share = 0.2
    """Dropout on the recurrent states."""

    space = Space(input_dropout=DROPOUT, state_dropout=DROPOUT, history_sessions=[2, 5, 10, 20])


class PastSessions(NamedTuple):
    """Rows with the same past, as the prefixes of one session have, share a list. No list is empty."""

    lists: np.ndarray  # [rows] each row's list, or the number of lists for a row without a past
    offsets: np.ndarray  # [lists + 1] into `sessions`
    sessions: Prefixes  # each list's whole sessions, oldest first

    @classmethod
    def of(cls, past: Past, count: int) -> PastSessions:
        # A user's sessions lie together, so where a past stops tells it from every other.
        keys = np.where(past.stops > past.starts, past.stops, len(past.sessions) + 1)
        stops, first, lists = np.unique(keys, return_index=True, return_inverse=True)
        return cls(lists, *past[first[stops <= len(past.sessions)]].latest_sessions(count))

    @property
    def list_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def owners(self) -> np.ndarray:
        """[sessions] the list of each."""
        return row_of(self.offsets)

    def batch(self, like: Batch, length: int, chosen: np.ndarray | slice = slice(None)) -> Batch:
        return Batch.of(self.sessions[chosen].queries(length), like.device)
