"""An event log once it has been read: sessions, and the ids that their indices stand for."""

import zlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from nextitem.core import mapped
from nextitem.core.catalogue import Catalogue, Listing
from nextitem.core.ordering import in_order_of_appearance
from nextitem.core.ragged import row_blocks, row_of
from nextitem.core.sessions import Sessions
from nextitem.core.tables import html_table
from nextitem.core.vocabulary import UNKNOWN, Vocabulary

if TYPE_CHECKING:
    from nextitem.core.scorer import Sizes

_SHOWN_EVENTS = 10


class Ids(NamedTuple):
    items: Vocabulary
    users: Vocabulary = Vocabulary()
    event_types: Vocabulary = Vocabulary()

    @property
    def sizes(self) -> "Sizes":
        from nextitem.core.scorer import Sizes  # which brings in Numba, and reading a log has no use for that

        return Sizes(*map(len, self))

    def extended(self, other: Ids) -> Ids:
        return Ids(*(ours.extended(theirs.ids) for ours, theirs in zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Log:
    """Sessions are ordered by their start, none is empty, and every id in `ids` occurs in them.

    Vocabularies list ids in their order of first appearance in `sessions`, so nothing depends on how an id is spelled.
    """

    sessions: Sessions
    ids: Ids
    session_ids: np.ndarray  # [sessions] str objects; two users may each have a session of one name
    catalogue: Catalogue = field(default_factory=Catalogue)
    layout: dict[str, Any] = field(default_factory=dict)  # JSON: how it was read, which a model remembers
    dropped: dict[str, int] = field(default_factory=dict)  # rows by reason
    messages: tuple[str, ...] = ()  # what the user should be told about the reading
    unseen: Listing = field(default_factory=Listing)  # the catalogue's items that have no events in this log
    catalogued: bool = False  # whether a catalogue was given, so that not every item is known only from its events

    def __repr__(self) -> str:
        return (
            f"Log({len(self.sessions.items):,} events, {len(self.sessions):,} sessions, "
            f"{len(self.ids.items):,} items, {len(self.ids.users):,} users)"
        )

    def _repr_html_(self) -> str:
        """The first events, for Jupyter."""
        sessions = self.sessions
        positions = np.arange(min(len(sessions.items), _SHOWN_EVENTS))
        rows, items = sessions.before(positions).rows, sessions.items[positions]
        columns: dict[str, Any] = {"session": self.session_ids[rows], "item": self.ids.items.decode(items)}
        if "title" in self.catalogue.columns:
            columns["title"] = [self.catalogue.title(item) or "" for item in items]
        for name, ids, numbers in (
            ("user", self.ids.users, sessions.users[rows]),
            ("event", self.ids.event_types, sessions.event_types),
        ):
            if len(ids) and numbers is not None:
                columns[name] = ["" if number == UNKNOWN else ids.ids[number] for number in numbers[positions]]
        if sessions.times is not None:
            columns["time, UTC"] = sessions.times[positions].astype("datetime64[us]").astype("datetime64[s]")
        return html_table(list(columns), zip(*columns.values(), strict=True), [repr(self), *self.messages])

    @property
    def listing(self) -> Listing:
        """Every item that is known, with its catalogue row: those of `ids` under their own numbers, then the unseen."""
        return self.unseen.over(Listing(self.ids.items, self.catalogue))

    def with_listing(self, listing: Listing) -> Self:
        """The same events with another catalogue."""
        return replace(self, catalogue=listing.rows_for(self.ids.items), unseen=listing.without(self.ids.items))

    def sessions_in(self, ids: Ids) -> Sessions:
        """The sessions with the indices of other vocabularies, usually a model's."""
        if ids is self.ids:
            return self.sessions
        items, users = ids.items.places_of(self.ids.items), ids.users.places_of(self.ids.users)
        return _renumbered(self.sessions, items, users, ids.event_types.encode_any_case(self.ids.event_types.ids))

    def grown_from(self, ids: Ids) -> Self:
        """The same log under vocabularies that begin with `ids`, all of which must occur in it."""
        grown = ids.extended(self.ids)
        return replace(self, sessions=self.sessions_in(grown), ids=grown).with_listing(self.listing)

    def take(self, rows: np.ndarray) -> Self:
        """A log of the sessions numbered `rows`, which knows only their ids."""
        return self._compacted(self.sessions.take(rows), self.session_ids[rows])

    def keep_events(self, kept: np.ndarray) -> Self:
        """A log of the events where `kept` is true, which knows only their ids."""
        sessions = self.sessions.keep_events(kept)
        rows = np.flatnonzero(sessions.lengths)
        offsets = sessions.offsets[np.append(rows, len(sessions))]
        return self._compacted(replace(sessions, offsets=offsets, users=sessions.users[rows]), self.session_ids[rows])

    def fingerprints(self) -> np.ndarray:
        """[sessions] uint64 hashes of each session's id and item ids, equal for the same session in any log."""
        items, parts = _hash_texts(self.ids.items.ids), []
        for rows in row_blocks(self.sessions.offsets):
            run = self.sessions.run(rows)
            places = (np.arange(len(run.items)) - run.offsets[row_of(run.offsets)]).astype(np.uint64)
            events = np.add.reduceat(_mix(items[run.items] + places), run.offsets[:-1])
            parts.append(_mix(events + _hash_texts(self.session_ids[rows].tolist())))
        return np.concatenate(parts)

    def _compacted(self, sessions: Sessions, session_ids: np.ndarray) -> Self:
        columns = (sessions.items, sessions.users, sessions.event_types)
        used = [np.empty(0, int) if column is None else in_order_of_appearance(column) for column in columns]
        ids = Ids(*(Vocabulary(vocabulary.decode(kept)) for vocabulary, kept in zip(self.ids, used, strict=True)))
        sessions = replace(self, sessions=sessions).sessions_in(ids)
        return replace(self, sessions=sessions, ids=ids, session_ids=session_ids).with_listing(self.listing)


def _renumbered(sessions: Sessions, items: np.ndarray, users: np.ndarray, event_types: np.ndarray) -> Sessions:
    def lookup(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        if len(table) and (table == np.arange(len(table))).all():
            return indices
        return mapped.take(np.append(table, np.int32(UNKNOWN)), indices)  # UNKNOWN is −1, and finds itself at the end

    types = None if sessions.event_types is None else lookup(event_types, sessions.event_types)
    return replace(
        sessions, items=lookup(items, sessions.items), users=lookup(users, sessions.users), event_types=types
    )


def _hash_texts(texts: list[str]) -> np.ndarray:
    return _mix(np.fromiter(map(zlib.crc32, map(str.encode, texts)), np.uint64, len(texts)))


def _mix(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser. Model files store its results, so it must never change."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)
