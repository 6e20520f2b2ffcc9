"""A kept session: its events in order, each counted once."""

from collections.abc import Container
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from nextitem.core.memory import mark_of
from nextitem.server.options import MAX_KEPT_EVENTS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_STEP = 1000  # between events that arrive together, which leaves room for a late one and keeps them from being a basket


class Event(NamedTuple):
    item: str
    user: str | None
    event_type: str | None
    time: int  # microseconds since 1970
    dated: bool  # whether the caller gave that time
    position: int | None
    id: str | None

    @property
    def iso_time(self) -> str:
        return (_EPOCH + timedelta(microseconds=self.time)).isoformat(timespec="microseconds")


def merged(kept: list[Event], incoming: list[Event]) -> tuple[list[Event], list[Event]]:
    """The session with the incoming events, and those of them that are new, in order."""
    events, new = list(kept), []
    positions, ids = {event.position for event in kept}, {event.id for event in kept}
    if all(event.position is not None for event in incoming):
        incoming = sorted(incoming, key=_order_by_position)
    for event in incoming:
        is_retry = (
            event.id in ids if event.id is not None else event.position is not None and event.position in positions
        )
        if not is_retry:
            positions.add(event.position)
            ids.add(event.id)
            new.append(event if event.dated else event._replace(time=_time_among(events, event)))
            events.append(new[-1])
    events.sort(key=lambda event: (event.time, _order_by_position(event)))
    return events[-MAX_KEPT_EVENTS:], new


def _order_by_position(event: Event) -> int:
    return event.position or 0


def _time_among(others: list[Event], event: Event) -> int:
    """A log is read in order of time, so an event that was overtaken gets a time before its successors'."""
    later = [o.time for o in others if event.position is not None and _order_by_position(o) > event.position]
    if not later:
        return max(event.time, max((other.time for other in others), default=0) + _STEP)
    earlier = max((other.time for other in others if other.time < min(later)), default=0)
    return max((earlier + min(later)) // 2, min(later) - _STEP // 10)


def of_user(events: list[Event], user: str | None) -> tuple[str | None, list[Event]]:
    """Whose session it is, by default whoever logged in last, and its events less those of other users."""
    user = user or next((event.user for event in reversed(events) if event.user), None)
    return user, [event for event in events if event.user in (user, None)]


def without(events: list[Event], forgotten: Container[int]) -> list[Event]:
    """Less the forgotten users' events and, in their sessions, those from before they logged in."""
    gone = {user for user in {event.user for event in events} if user and mark_of(user) in forgotten}
    return [event for event in events if event.user and event.user not in gone] if gone else events
