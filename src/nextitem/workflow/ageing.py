"""How what a model remembers grows old.

Ages run on the log's own clock, on which a pause counts as a day at most. So neither a model that was left alone for a
year nor one wrong timestamp can make everything expire.
"""

from dataclasses import replace

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.index import end_times
from nextitem.core.memory import Memory
from nextitem.core.ranker import Ranker
from nextitem.core.sessions import MICROSECONDS_A_DAY, Sessions
from nextitem.data.options import microseconds_in

_LEAST_KEPT = 180 * MICROSECONDS_A_DAY
_LEAST_KEPT_EVENTS = 1_000_000
_OFFERED_SHARE = 3  # by default an item expires after a third of the time for which sessions are kept
_MISSED_EVENTS = 3  # ... if it should have had this many meanwhile. None at all then has a chance of 5%.
_LONGEST_HALF_LIFE = 7 * MICROSECONDS_A_DAY
_HALF_LIFE_SHARE, _LEAST_HALF_LIFE = 0.05, 200  # of the events, and in events


def with_periods(memory: Memory, keep: str | None, expire_after: str | None) -> Memory:
    """The first update settles the defaults, so that the model then stays about as large as `train` made it."""
    given = {name: text for name, text in (("keep", keep), ("expire_after", expire_after)) if text is not None}
    if memory.sessions.times is None:
        if given:
            raise NextItemError("This model's log has no times, so it takes no periods. Leave those options out.")
        return replace(
            memory, periods={"keep": max(2 * len(memory.sessions.items), _LEAST_KEPT_EVENTS)} | memory.periods
        )
    periods = {"keep": max(int(_ages(memory.sessions).max()), _LEAST_KEPT)} | memory.periods
    for name, text in given.items():
        try:
            periods[name] = microseconds_in(text)
        except ValueError as error:
            raise NextItemError(f"--{name.replace('_', '-')} cannot be {text!r}: {error}.") from None
    return replace(memory, periods=periods)


def still_kept(memory: Memory) -> np.ndarray:
    """[sessions]"""
    return _ages(memory.sessions) <= memory.periods["keep"]


def freshened(ranker: Ranker, memory: Memory, learned_items: int) -> Ranker:
    """With a fallback that follows recent popularity, and without the items that have gone quiet."""
    sessions, ages, size = memory.sessions, _ages(memory.sessions), len(ranker.item_counts)
    later = _later_events(sessions)
    half_life, active = _HALF_LIFE_SHARE * len(sessions.items), np.ones(len(sessions), bool)
    if sessions.times is not None:
        half_life = min(half_life, sessions.lengths[ages <= _LONGEST_HALF_LIFE].sum())
        active = ages <= memory.periods.get("expire_after", memory.periods["keep"] // _OFFERED_SHARE)
    weights = np.exp2(-later / max(half_life, _LEAST_HALF_LIFE)) + 1e-9  # the long gone still go by their counts
    popularity = np.bincount(sessions.items, weights.repeat(sessions.lengths), size).astype(np.float32)
    offered = np.bincount(sessions.items[active.repeat(sessions.lengths)], minlength=size) > 0
    if "expire_after" not in memory.periods:  # a rare item's silence says little
        lately = sessions.lengths[active].sum()
        expected = ranker.item_counts * lately / max(len(sessions.items) - lately, 1)
        offered |= (ranker.item_counts > 0) & (expected < _MISSED_EVENTS)
    offered[learned_items:] = True
    return replace(ranker, popularity=popularity, offered=None if offered.all() else offered)


def _ages(sessions: Sessions) -> np.ndarray:
    """[sessions] in microseconds or, without times, in later events."""
    if sessions.times is None:
        return _later_events(sessions)
    ends, places = np.unique(end_times(sessions), return_inverse=True)
    clock = np.diff(ends, prepend=ends[0]).clip(max=MICROSECONDS_A_DAY).cumsum()
    return (clock[-1] - clock)[places]


def _later_events(sessions: Sessions) -> np.ndarray:
    order = np.argsort(end_times(sessions), kind="stable")
    later = np.empty(len(sessions), np.int64)
    later[order] = len(sessions.items) - sessions.lengths[order].cumsum()
    return later
