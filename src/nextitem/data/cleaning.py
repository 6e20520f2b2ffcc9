"""What keeps a model from learning the wrong thing: the order of baskets, and the weight of a bot's session."""

from dataclasses import replace

import numpy as np

from nextitem.core.log import Log
from nextitem.core.ordering import stable_order
from nextitem.core.ragged import row_of, spans
from nextitem.core.sessions import Sessions
from nextitem.data.options import ReadOptions

# In a log of clicks, a few events in one second are quick clicks, and the file has their true order.
_SURELY_A_BASKET = 5
_EVENTS_AN_ITEM = 2


def tied(sessions: Sessions) -> np.ndarray:
    """[events] whether each event has the time of the one before it in its session."""
    same = np.zeros(len(sessions.items), bool)
    if sessions.times is not None:
        np.equal(sessions.times[1:], sessions.times[:-1], out=same[1:])
        same[sessions.offsets[:-1]] = False
    return same


def baskets(sessions: Sessions) -> np.ndarray:
    """[sessions] whether most of each session's events share one time."""
    same, lengths = tied(sessions), sessions.lengths
    edges = np.flatnonzero(np.diff(same, append=False))
    firsts, lasts = edges[::2], edges[1::2]
    longest_tie = np.zeros(len(sessions), np.int64)
    np.maximum.at(longest_tie, np.searchsorted(sessions.offsets, firsts, side="right") - 1, lasts - firsts + 1)
    mostly_tied = 2 * longest_tie > lengths
    if 2 * lengths[mostly_tied].sum() > lengths[lengths > 1].sum():
        return mostly_tied
    return mostly_tied & (longest_tie >= _SURELY_A_BASKET)


def shuffle_ties(log: Log, chosen: np.ndarray) -> Log:
    """Shuffles tied events in the chosen sessions. A session gets one order in any log and any file order."""
    same = tied(log.sessions)
    session_of = row_of(log.sessions.offsets)
    places = np.flatnonzero((same | np.roll(same, -1)) & chosen[session_of])
    tie_of, session_of = (~same[places]).cumsum(), session_of[places]

    def sorted_by(log: Log, keys: np.ndarray) -> Log:
        order = np.arange(len(same))
        order[places] = places[stable_order(tie_of << 31 | keys)]
        items, types = log.sessions.items, log.sessions.event_types
        return replace(
            log, sessions=replace(log.sessions, items=items[order], event_types=None if types is None else types[order])
        )

    spellings = log.ids.items.ids
    alphabetical = np.argsort(sorted(range(len(spellings)), key=spellings.__getitem__))
    log = sorted_by(log, alphabetical[log.sessions.items[places]])
    # An odd multiplier permutes the 64-bit numbers, so each session turns the same noise into an order of its own.
    noise = np.random.PCG64(0).random_raw(int(log.sessions.lengths.max()))
    keys = (log.fingerprints()[session_of] | 1) * noise[places - log.sessions.offsets[session_of]]
    log = sorted_by(log, (keys >> 33).astype(np.int64))
    return log.keep_events(np.ones(len(same), bool))  # which lists ids by first appearance again


def cap_sessions(log: Log) -> tuple[Log, list[str]]:
    """The log to learn from, and what to tell the user about it.

    Length is not the only way to weigh much: a short loop over two items outvotes all their other visitors. So a
    session is heavy if it has over `session_cap` events, or goes back to earlier items over a quarter as often. It
    keeps the latest few events on each item, and of those the latest `session_cap`.
    """
    cap = log.layout.get("session_cap", ReadOptions.model_fields["session_cap"].default)
    rows = np.flatnonzero(log.sessions.lengths > cap // 4)
    long = log.sessions.take(rows)
    session_of = row_of(long.offsets)
    returns = np.bincount(session_of[long.repeats() & ~long.reloads()], minlength=len(rows))
    heavy = (long.lengths > cap) | (returns > cap // 4)
    kept = _later_alike(session_of * len(log.ids.items) + long.items) < _EVENTS_AN_ITEM
    kept[kept] = _later_alike(session_of[kept]) < cap
    kept |= ~heavy[session_of]
    if kept.all():
        return log, []
    everywhere = np.ones(len(log.sessions.items), bool)
    everywhere[spans(log.sessions.offsets[rows], log.sessions.offsets[rows + 1])[1]] = kept
    cut, count = len(np.unique(session_of[~kept])), int((~kept).sum())
    message = (
        f"{cut:,} of {len(log.sessions):,} sessions are too long or repetitive, so {count:,} of their events are not "
        f"learned. A --session-cap above {cap:,} lets one session weigh more."
    )
    return replace(keeping(log, everywhere), dropped=log.dropped | {"session cap": count}), [message]


def keeping(log: Log, kept: np.ndarray) -> Log:
    """The events where `kept` is true, with sessions in order again: one that lost its first events starts later."""
    log = log.keep_events(kept)
    times = log.sessions.times
    return log if times is None else log.take(stable_order(times[log.sessions.offsets[:-1]]))


def _later_alike(keys: np.ndarray) -> np.ndarray:
    """For each key, how often it occurs again."""
    order = stable_order(keys)
    later = np.empty(len(keys), np.int64)
    later[order] = np.searchsorted(keys[order], keys[order], side="right") - np.arange(1, len(keys) + 1)
    return later
