"""From events in file order to sessions in time order."""

from typing import NamedTuple

import numpy as np

from nextitem.core.log import Ids, Log
from nextitem.core.ragged import spans
from nextitem.core.sessions import Sessions
from nextitem.core.vocabulary import UNKNOWN, Vocabulary
from nextitem.data.events import Events
from nextitem.data.ordering import by_first_appearance, changes, stable_order
from nextitem.data.texts import Texts


class Sessionized(NamedTuple):
    log: Log
    rows: np.ndarray  # [events] each event's place in file order
    newest_first: bool


class _Groups(NamedTuple):
    """Rows gathered by a key, each group in time order."""

    rows: np.ndarray
    starts: np.ndarray  # [rows] bool

    def regrouped(self, labels: np.ndarray) -> "_Groups":
        """Each group divided by the labels of its rows."""
        keys = self.starts.cumsum() * (int(labels.max()) + 2) + labels
        order = stable_order(keys)
        return _Groups(self.rows[order], changes(keys[order]))


def sessionize(events: Events, gap: int) -> Sessionized:
    """Events that have a session id are grouped by it. The others are grouped by person, and cut at long pauses."""
    times, own = events.times, events.texts.get("session")
    people, visitors, users = _people(events)
    named = np.zeros(len(events.texts["item"].codes), bool) if own is None else own.codes != UNKNOWN
    if own is not None and named.all():
        keys = own.codes
    else:
        assert visitors is not None
        keys = visitors if own is None else np.where(named, own.codes, visitors + len(own.values))
    groups, newest_first = _in_time_order(keys, times)
    for owners in () if own is None else (visitors,) if users is visitors else (visitors, users):
        groups = _parted_by(groups, owners)
    if times is not None and not named.all():
        groups.starts[1:] |= (np.diff(times[groups.rows]) > gap) & ~named[groups.rows[1:]]

    bounds = np.append(np.flatnonzero(groups.starts), len(groups.rows))
    first_rows = groups.rows[bounds[:-1]]
    by_start = stable_order(-first_rows if newest_first else first_rows)
    if times is not None:
        by_start = by_start[stable_order(times[first_rows[by_start]])]
    owner_of = np.full(len(first_rows), UNKNOWN, np.int32)
    for owners in () if people is None else (visitors, users):
        assert owners is not None
        known = np.maximum.reduceat(owners[groups.rows], bounds[:-1])
        owner_of = np.where(known == UNKNOWN, owner_of, known)
        if users is visitors:
            break
    offsets, positions = spans(bounds[:-1][by_start], bounds[1:][by_start])
    rows, first_rows = groups.rows[positions], first_rows[by_start]
    del groups, positions

    items, item_ids = _vocabulary(events.texts["item"], events.texts["item"].codes[rows])
    session_users, user_ids = _vocabulary(people, owner_of[by_start])
    types = events.texts.get("event")
    type_codes, type_ids = (None, Vocabulary()) if types is None else _vocabulary(types, types.codes[rows])
    sessions = Sessions(
        offsets, items, session_users, None if times is None else times[rows], type_codes if type_ids else None
    )
    names = np.empty(len(first_rows), object)
    has_name = named[first_rows]
    if own is not None:
        names[has_name] = own.decode(own.codes[first_rows[has_name]])
    if not has_name.all():
        assert people is not None and visitors is not None  # noqa: PT018
        unnamed = first_rows[~has_name]
        names[~has_name] = _made_up_names(people.decode(visitors[unnamed]), None if times is None else times[unnamed])
    return Sessionized(Log(sessions, Ids(item_ids, user_ids, type_ids), names), rows, newest_first)


def _people(events: Events) -> tuple[Texts | None, np.ndarray | None, np.ndarray | None]:
    """One list of users and visitors, and in it each event's visitor (or else its user) and user."""
    users, visitors = events.texts.get("user"), events.texts.get("visitor")
    if users is None or visitors is None:
        people = visitors if users is None else users
        return (None, None, None) if people is None else (people, people.codes, people.codes)
    people, visitor_codes = users.joined(visitors)
    return people, np.where(visitor_codes == UNKNOWN, people.codes, visitor_codes), people.codes


def _in_time_order(keys: np.ndarray, times: np.ndarray | None) -> tuple[_Groups, bool]:
    rows = stable_order(keys)
    starts = changes(keys[rows])
    if times is None or not (times[1:] < times[:-1]).any():
        return _Groups(rows, starts), False
    steps = np.diff(times[rows])
    steps[starts[1:]] = 0
    in_order = not (steps < 0).any()
    if not steps.any():
        steps = np.diff(times)
    newest_first = np.count_nonzero(steps < 0) > 9 * np.count_nonzero(steps > 0)
    del steps
    if newest_first or not in_order:
        rows = len(times) - 1 - stable_order(times[::-1]) if newest_first else stable_order(times)
        rows = rows[stable_order(keys[rows])]
    return _Groups(rows, starts), bool(newest_first)


def _parted_by(groups: _Groups, owners: np.ndarray | None) -> _Groups:
    """Parts the groups that several people share. An anonymous event goes to the next to log in, or else to the last."""
    if owners is None:
        return groups
    owner = owners[groups.rows]
    firsts = np.flatnonzero(groups.starts)
    # Seen as unsigned, UNKNOWN is the largest number, so neither of these finds it beside a real owner.
    if (np.maximum.reduceat(owner, firsts) == np.minimum.reduceat(owner.view(np.uint32), firsts).view(np.int32)).all():
        return groups
    places, known = np.arange(len(owner), dtype=np.int32), owner != UNKNOWN
    ends = np.roll(groups.starts, -1)
    following = owner[np.minimum.accumulate(np.where(known | ends, places, len(owner))[::-1])[::-1]]
    preceding = owner[np.maximum.accumulate(np.where(known | groups.starts, places, 0))]
    return groups.regrouped(np.where(following == UNKNOWN, preceding, following))


def _vocabulary(texts: Texts | None, codes: np.ndarray) -> tuple[np.ndarray, Vocabulary]:
    if texts is None:
        return codes, Vocabulary()
    renumbered, old = by_first_appearance(codes)
    return renumbered, Vocabulary(texts.decode(old))


def _made_up_names(people: list[str], starts: np.ndarray | None) -> list[str]:
    """`u42@2026-01-05T09:30:00`, which is the same in any log that holds the session's first event."""
    if starts is None:
        return people
    stamps = np.datetime_as_string(starts.astype("M8[us]")).tolist()
    return [f"{person}@{stamp.rstrip('0').rstrip('.')}" for person, stamp in zip(people, stamps, strict=True)]
