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
_AMPLE = 15  # aimed cases an item, at which they weigh as much as all others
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


def weight_of(targets: np.ndarray, aimed: np.ndarray) -> float:
    """How many other cases one aimed case should count for. `targets` and `aimed` are [cases].

    Much weight on few cases only teaches their noise. So it grows with the evidence that they differ from the rest:
    with the items' rates varying more than chance would have them, or with the number of aimed cases for each item.
    """
    cases, hits, rate = np.bincount(targets), np.bincount(targets, aimed), float(aimed.mean()) if len(aimed) else 0
    if rate in (0, 1):
        return 1.0
    expected, hits = rate * cases[cases > 0], hits[cases > 0]
    dispersion = np.mean((hits - expected) ** 2 / expected) / (1 - rate)  # χ² per item, which is 1 by chance
    beyond_chance = dispersion - 1 - 2 * np.sqrt(np.mean(2 + 1 / expected) / len(hits))
    odds = max(beyond_chance, (hits.mean() / _AMPLE) ** 2)  # of all aimed cases together against the others
    return max(float(min(odds, _MAX_ODDS)) * (1 - rate) / rate, _MIN_WEIGHT)


def leaning(cases: Cases, aimed: np.ndarray, weight: float) -> Cases:
    """The cases in their order, with the `aimed` ones repeated and the others thinned until `weight` holds."""
    others = max(int((~aimed).sum()), 1)
    kept = min(max(_USUAL_REPEATS / weight, _LEAST_OTHERS / others), 1)
    repeats = min(round(weight * kept), _MAX_REPEATS)
    counts = np.where(aimed, repeats, np.random.default_rng(0).random(len(cases)) < kept)
    return cases[np.arange(len(cases)).repeat(counts)]
