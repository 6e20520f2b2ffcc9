"""From events in file order to sessions in time order."""

from typing import NamedTuple

import numpy as np

from nextitem.core.log import Ids, Log
from nextitem.core.mapped import blocks, computed, take
from nextitem.core.ordering import by_first_appearance, changes, stable_order
from nextitem.core.ragged import spans
from nextitem.core.sessions import Sessions
from nextitem.core.vocabulary import UNKNOWN, Vocabulary
from nextitem.data.events import Events
from nextitem.data.texts import Texts
from nextitem.data.workers import workers


class Sessionized(NamedTuple):
    log: Log
    rows: np.ndarray  # [events] each event's place in file order
    newest_first: bool


class _Groups(NamedTuple):
    """Rows gathered by a key, each group in time order."""

    rows: np.ndarray
    starts: np.ndarray  # [rows] bool


def sessionize(events: Events, gap: int) -> Sessionized:
    """Events that have a session id are grouped by it. The others are grouped by person, and cut at long pauses."""
    times, own, people = events.times, events.texts.get("session"), _people(events)
    groups, newest_first = _grouped(own, people, times, gap)
    offsets, rows = _by_start(groups, times, newest_first)
    del groups

    with workers() as start:
        item_job = start(_renumbered, events.texts["item"], rows)
        id_job = start(_session_ids, own, people, times, rows[offsets[:-1]])
        user_job = start(_users, people, rows, offsets)
        types, type_ids = None, Vocabulary()
        if "event" in events.texts:
            types, type_ids = _renumbered(events.texts["event"].folded(), rows)
        times = None if times is None else take(times, rows)
    (items, item_ids), (users, user_ids) = item_job.result(), user_job.result()
    sessions = Sessions(offsets, items, users, times, types if type_ids else None)
    return Sessionized(Log(sessions, Ids(item_ids, user_ids, type_ids), id_job.result()), rows, newest_first)


def _users(people: list[Texts], rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, Vocabulary]:
    users = np.full(len(offsets) - 1, UNKNOWN, np.int32)
    for person in people:  # a user who has logged in takes the visitor's place
        known = np.maximum.reduceat(take(person.codes, rows), offsets[:-1])
        users = np.where(known == UNKNOWN, users, known)
    return _renumbered(Texts(users, people[0].values), np.arange(len(users))) if people else (users, Vocabulary())


def _people(events: Events) -> list[Texts]:
    """The visitors and the users, as far as the log has them, over one list of ids."""
    people = [events.texts[role] for role in ("visitor", "user") if role in events.texts]
    return list(people[0].joined(people[1])) if len(people) == 2 else people


def _anyone(people: list[Texts], rows: np.ndarray | slice) -> np.ndarray:
    first, last = people[0].codes[rows], people[-1].codes[rows]
    return np.where(first == UNKNOWN, last, first)


def _grouped(own: Texts | None, people: list[Texts], times: np.ndarray | None, gap: int) -> tuple[_Groups, bool]:
    all_named = own is not None and own.codes.min() != UNKNOWN
    if own is None:
        keys = computed(len(people[0].codes), lambda block: _anyone(people, block))
    elif all_named:
        keys = own.codes
    else:
        codes, named = own.codes, len(own.values)
        keys = computed(len(codes), lambda at: np.where(codes[at] == UNKNOWN, _anyone(people, at) + named, codes[at]))
    groups, newest_first = _in_time_order(keys, times)
    for person in people[own is None :]:
        groups = _parted_by(groups, person.codes)
    if times is not None and not all_named:
        earlier, later = groups.rows[:-1], groups.rows[1:]
        pauses = computed(len(later), lambda block: times[later[block]] - times[earlier[block]] > gap)
        groups.starts[1:] |= pauses if own is None else pauses & take(own.codes == UNKNOWN, later)
    return groups, newest_first


def _in_time_order(keys: np.ndarray, times: np.ndarray | None) -> tuple[_Groups, bool]:
    rows = stable_order(keys)
    starts = changes(take(keys, rows))
    if times is None or not (times[1:] < times[:-1]).any():
        return _Groups(rows, starts), False
    forward, backward = _steps(take(times, rows), ~starts[1:])
    in_order = not backward
    if not forward + backward:  # no session has two times, so only the file as a whole can show its direction
        forward, backward = _steps(times, True)
    newest_first = backward > 9 * forward
    if newest_first or not in_order:
        rows = stable_order(times[::-1] if newest_first else times)
        if newest_first:
            np.subtract(len(times) - 1, rows, out=rows)
        rows = take(rows, stable_order(take(keys, rows)))
    return _Groups(rows, starts), newest_first


def _steps(times: np.ndarray, counted: np.ndarray | bool) -> tuple[int, int]:
    """How often time goes forward from one row to the next, and how often backward."""
    later, earlier = times[1:] > times[:-1], times[1:] < times[:-1]
    return int(np.count_nonzero(later & counted)), int(np.count_nonzero(earlier & counted))


def _parted_by(groups: _Groups, owners: np.ndarray) -> _Groups:
    """Parts the groups that several people share. An anonymous event goes to whoever logs in next, or did so last."""
    owner = take(owners, groups.rows)
    firsts = np.flatnonzero(groups.starts)
    # Seen as unsigned, UNKNOWN is the largest number, so neither of these finds it beside a real owner.
    shared = np.maximum.reduceat(owner, firsts) != np.minimum.reduceat(owner.view(np.uint32), firsts).view(np.int32)
    if not shared.any():
        return groups
    _, places = spans(firsts[shared], np.append(firsts[1:], len(owner))[shared])
    owner, starts, count = owner[places], groups.starts[places], np.arange(len(places))
    known = owner != UNKNOWN
    following = owner[np.minimum.accumulate(np.where(known | np.roll(starts, -1), count, len(count))[::-1])[::-1]]
    preceding = owner[np.maximum.accumulate(np.where(known | starts, count, 0))]
    keys = starts.cumsum() * (int(owner.max()) + 1) + np.where(following == UNKNOWN, preceding, following)
    order = stable_order(keys)
    groups.rows[places], groups.starts[places] = groups.rows[places[order]], changes(keys[order])
    return groups


def _by_start(groups: _Groups, times: np.ndarray | None, newest_first: bool) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and rows of the groups, listed by their first event's time, and then by its place in the file."""
    bounds = np.append(np.flatnonzero(groups.starts), len(groups.rows))
    first_rows = groups.rows[bounds[:-1]]
    order = stable_order(-first_rows if newest_first else first_rows)
    if times is not None:
        order = order[stable_order(times[first_rows[order]])]
    if (order[1:] > order[:-1]).all():
        return bounds, groups.rows
    offsets, positions = spans(bounds[:-1][order], bounds[1:][order])
    return offsets, take(groups.rows, positions)


def _renumbered(texts: Texts, rows: np.ndarray) -> tuple[np.ndarray, Vocabulary]:
    renumbered, old = by_first_appearance(take(texts.codes, rows))
    return renumbered, Vocabulary(texts.decode(old))


def _session_ids(own: Texts | None, people: list[Texts], times: np.ndarray | None, firsts: np.ndarray) -> np.ndarray:
    """The log's own ids, or else `u42@2026-01-05T09:30:00`, which any log that holds that first event agrees on."""
    ids = np.empty(len(firsts), object)
    for block in blocks(len(firsts)):
        ids[block] = _names(own, people, times, firsts[block])
    return ids


def _names(own: Texts | None, people: list[Texts], times: np.ndarray | None, firsts: np.ndarray) -> np.ndarray:
    unnamed = np.ones(len(firsts), bool) if own is None else own.codes[firsts] == UNKNOWN
    ids = np.empty(len(firsts), object)
    if own is not None:
        ids[~unnamed] = own.decode(own.codes[firsts[~unnamed]])
    if unnamed.any():
        made_up = people[0].decode(_anyone(people, firsts[unnamed]))
        if times is not None:
            starts = np.datetime_as_string(times[firsts[unnamed]].astype("M8[us]")).tolist()
            made_up = [f"{who}@{start.rstrip('0').rstrip('.')}" for who, start in zip(made_up, starts, strict=True)]
        ids[unnamed] = made_up
    return ids
