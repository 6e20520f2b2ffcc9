"""Aiming at one type of event, such as a purchase, in place of the next click.

An item that a session buys is predicted from the events before it first appears there. After that, the answer would be
in the question.
"""

import numpy as np

from nextitem.core.log import Log
from nextitem.core.ragged import row_of
from nextitem.core.sessions import Cases, Sessions
from nextitem.core.vocabulary import UNKNOWN

_MIN_WEIGHT, _MAX_ODDS = 2.0, 4.0
_USUAL_REPEATS, _MAX_REPEATS = 4, 32
_LEAST_OTHERS = 5000


def aimed_at(sessions: Sessions, target: int) -> np.ndarray:
    """[events] whether each event's item has an event of the type `target` somewhere in its session."""
    if sessions.event_types is None or target == UNKNOWN:
        return np.zeros(len(sessions.items), bool)
    keys = (row_of(sessions.offsets) << 32) + sessions.items
    return np.isin(keys, keys[sessions.event_types == target])


def first_appearances(sessions: Sessions) -> np.ndarray:
    """The positions at which an item appears that is new to a session under way."""
    positions = sessions.target_positions(keep_reloads=False)
    return positions[~sessions.repeats()[positions]]


def target_positions(log: Log, keep_reloads: bool, target: str | None) -> np.ndarray:
    """The events that a model with this `target` is scored on."""
    if target is None:
        return log.sessions.target_positions(keep_reloads)
    positions = first_appearances(log.sessions)
    return positions[aimed_at(log.sessions, type_in(log, target))[positions]]


def type_in(log: Log, target: str) -> int:
    return int(log.ids.event_types.encode_any_case([target])[0])


def weight_of(aimed: np.ndarray, items: int) -> float:
    """How many other cases one aimed case should count for, where `aimed` marks which cases are.

    Aimed cases outweigh the rest as far as they can teach alone: together they get the odds of their number to that of
    the items, up to a limit.
    """
    count = int(aimed.sum())
    return max(min(count / items, _MAX_ODDS) * (len(aimed) - count) / max(count, 1), _MIN_WEIGHT)


def leaning(cases: Cases, aimed: np.ndarray, weight: float) -> Cases:
    """The cases in their order, with the `aimed` ones repeated and the others thinned until `weight` holds."""
    others = max(int((~aimed).sum()), 1)
    kept = min(max(_USUAL_REPEATS / weight, _LEAST_OTHERS / others), 1)
    repeats = min(round(weight * kept), _MAX_REPEATS)
    counts = np.where(aimed, repeats, np.random.default_rng(0).random(len(cases)) < kept)
    return cases[np.arange(len(cases)).repeat(counts)]
