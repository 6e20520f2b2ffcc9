"""`inspect`: how a log was understood, and what is odd about it."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from textwrap import indent
from typing import TYPE_CHECKING, Any

import numpy as np

from nextitem.core.log import Log
from nextitem.core.tables import data_frame, html_table, text_table
from nextitem.core.vocabulary import UNKNOWN
from nextitem.data import cleaning, filters
from nextitem.data.columns import Columns
from nextitem.data.events import Events
from nextitem.data.options import ReadOptions
from nextitem.data.reading import Reading, understand
from nextitem.data.sources.databases import without_password

if TYPE_CHECKING:
    import pandas as pd

_EXAMPLES = 5
_BOT_LENGTH = 200
_FAST_BOT_LENGTH = 20
_FAST_BOT_STEP = 1_000_000  # microseconds
_FORMATS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds", None: "given"}
_FORMATS |= {"days": "a spreadsheet's days", "timestamp": "stored"}
_DAMAGED_ID = re.compile(r"\d([.,]\d+)?E\+\d\d|#(N/A|REF!|VALUE!|NAME\?)")


@dataclass(frozen=True, repr=False)
class Inspection:
    """The counts are those after reading, and before any modelling filter."""

    events: int
    sessions: int
    session_ids: int | None  # the log's own, if it has any
    items: int
    users: int
    dropped: dict[str, int]
    columns: dict[str, dict[str, str]]  # role → column and why
    time_format: str | None
    first_time: str | None
    last_time: str | None
    session_lengths: dict[str, float]
    event_types: dict[str, int]
    reloads: float  # this and the next two are shares of the events that follow another in their session
    repeats: float
    tied_times: float
    likely_bots: int
    negative_quantities: int
    damaged_ids: int
    attributes: list[str]
    unseen_items: int  # in the catalogue, but with no events
    first_rows: list[dict[str, str | None]]
    messages: list[str]
    command: str

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_frame(self) -> "pd.DataFrame":
        """One row, with the dropped rows under dotted names."""
        facts = {name: value for name, value in self.to_dict().items() if isinstance(value, int | float | str | None)}
        return data_frame([facts | {f"dropped.{reason}": count for reason, count in self.dropped.items()}])

    def __repr__(self) -> str:
        counts, sections = self._shown()
        return "\n\n".join([counts, *(f"{title}\n{_aligned(rows)}" for title, rows in sections.items() if rows)])

    def _repr_html_(self) -> str:
        counts, sections = self._shown()
        return "".join(html_table([title], rows) for title, rows in {"Log": [[counts]], **sections}.items() if rows)

    def _shown(self) -> tuple[str, dict[str, list[list[str]]]]:
        own = f" ({self.session_ids:,} session ids)" if self.session_ids not in (None, self.sessions) else ""
        lengths = self.session_lengths
        span = f"{self.first_time} to {self.last_time}, read as {_FORMATS.get(self.time_format, self.time_format)}"
        facts = {
            "time span": span if self.first_time else "no times, so file order is time order",
            "session length": f"median {lengths['median']:g}, mean {lengths['mean']:.1f}, longest {lengths['max']:,}; "
            f"{lengths['single']:.1%} have one event",
            "event types": _counts(dict(list(self.event_types.items())[:10])),
            "reloads": f"{self.reloads:.1%} of steps",
            "repeats": f"{self.repeats:.1%} of steps, reloads included",
            "tied times": f"{self.tied_times:.1%} of steps",
            "likely bots": f"{self.likely_bots:,} sessions",
            "negative quantities": f"{self.negative_quantities:,} rows",
            "damaged ids": f"{self.damaged_ids:,}",
            "dropped rows": _counts(self.dropped),
            "catalogue": ", ".join(self.attributes) + f"; {self.unseen_items:,} more items" * bool(self.unseen_items)
            or "none",
        }
        sections = {
            "Columns": [[role, choice["column"], choice["why"]] for role, choice in self.columns.items()],
            "First events": [list(self.first_rows[0]), *([cell or "" for cell in r.values()] for r in self.first_rows)],
            "Facts": [list(fact) for fact in facts.items()],
            "Notes": [[message] for message in self.messages],
            "To train": [[self.command]],
        }
        counts = f"{self.events:,} events, {self.sessions:,} sessions{own}, {self.items:,} items, {self.users:,} users"
        return counts, sections


def inspect(source: Any, *, like: Mapping[str, Any] | None = None, **options: Any) -> Inspection:
    """Reads a log as `read` would, and describes it."""
    if isinstance(source, Log):
        reading = Reading(source, Columns(), Events({}, None, None, {}, []))
    else:
        reading = understand(source, like, options, inspecting=True)
    log, columns, texts = reading.log, reading.columns, reading.events.texts
    returns = int(texts["quantity"].matching(r"[-−]0*[.,]?0*[1-9].*").sum()) if "quantity" in texts else 0
    sessions, lengths, times = log.sessions, log.sessions.lengths, log.sessions.times
    steps = max(len(sessions.items) - len(sessions), 1)
    bots = _likely_bots(log)
    damaged = [id_ for id_ in (*log.ids.items.ids, *log.ids.users.ids, *set(log.session_ids)) if _DAMAGED_ID.match(id_)]
    messages = list(log.messages)
    own_ids = int(np.count_nonzero(np.bincount(texts["session"].codes + 1)[1:])) if "session" in texts else None
    if len(bots):
        names = ", ".join(log.session_ids[bots[:3]])
        messages.append(f"Sessions such as {names} are very long or very fast, as a bot's would be.")
    messages += [f"In training: {message}" for message in cleaning.cap_sessions(log)[1]]
    if own_ids is not None and own_ids < len(sessions):
        messages.append("There are more sessions than ids: users who share an id, or have none, get a session each.")
    if returns:
        example = shlex.quote(filters.example(columns["quantity"], "> 0"))
        messages.append(f"Negative quantities are probably returns. Leave them out with --filter {example}.")
    if damaged:
        messages.append(
            f"A spreadsheet has damaged ids such as {min(damaged)}, so that several may have become one. "
            "Export the log again with ids as text."
        )
    if lengths.max() < 2:
        messages.append("No session has two events, so there is nothing to learn. Check --session-col and --gap.")
    elif own_ids is None and times is not None and (lengths == 1).mean() > 0.75:
        messages.append("Most sessions have one event and teach nothing. A longer --gap, such as 8h or 7d, joins them.")
    return Inspection(
        events=len(sessions.items),
        sessions=len(sessions),
        session_ids=own_ids,
        items=len(log.ids.items),
        users=len(log.ids.users),
        dropped=log.dropped,
        columns={role: {"column": columns[role], "why": why} for role, why in columns.why.items() if role in columns},
        time_format=reading.events.time_format,
        first_time=None if times is None else _written(times.min()),
        last_time=None if times is None else _written(times.max()),
        session_lengths={
            "median": float(np.median(lengths)),
            "mean": float(lengths.mean()),
            "max": int(lengths.max()),
            "single": float((lengths == 1).mean()),
        },
        event_types=_event_types(log),
        reloads=int(sessions.reloads().sum()) / steps,
        repeats=int(sessions.repeats().sum()) / steps,
        tied_times=int(cleaning.tied(sessions).sum()) / steps,
        likely_bots=len(bots),
        negative_quantities=returns,
        damaged_ids=len(damaged),
        attributes=list(log.catalogue.columns),
        unseen_items=len(log.unseen.items),
        first_rows=[_row(log, event) for event in range(min(_EXAMPLES, len(sessions.items)))],
        messages=messages,
        command=_command(source, options),
    )


def _likely_bots(log: Log) -> np.ndarray:
    """Sessions that are very long, or long with under a second a step, longest first. A basket is neither."""
    sessions, lengths = log.sessions, log.sessions.lengths
    suspect = lengths > _BOT_LENGTH
    if sessions.times is not None:
        spans = sessions.times[sessions.offsets[1:] - 1] - sessions.times[sessions.offsets[:-1]]
        suspect |= (lengths >= _FAST_BOT_LENGTH) & (spans < (lengths - 1) * _FAST_BOT_STEP)
        suspect &= ~cleaning.baskets(sessions)
    rows = np.flatnonzero(suspect)
    return rows[np.argsort(-lengths[rows], kind="stable")]


def _event_types(log: Log) -> dict[str, int]:
    types = log.sessions.event_types
    counts = [] if types is None else np.bincount(types[types != UNKNOWN]).tolist()
    return dict(sorted(zip(log.ids.event_types.ids, counts, strict=False), key=lambda pair: -pair[1]))


def _row(log: Log, event: int) -> dict[str, str | None]:
    sessions = log.sessions
    session, item = int(np.searchsorted(sessions.offsets, event, side="right")) - 1, int(sessions.items[event])
    row = {"session": log.session_ids[session], "item": log.ids.items.ids[item]}
    if len(log.ids.users):
        row["user"] = None if sessions.users[session] == UNKNOWN else log.ids.users.ids[sessions.users[session]]
    if sessions.times is not None:
        row["time"] = _written(sessions.times[event])
    if (types := sessions.event_types) is not None:
        row["event"] = None if types[event] == UNKNOWN else log.ids.event_types.ids[types[event]]
    if "title" in log.catalogue.columns:
        row["title"] = log.catalogue.title(item)
    return row


def _command(source: Any, options: Mapping[str, Any]) -> str:
    def word(source: Any, placeholder: str) -> str:
        return without_password(os.fspath(source)) if isinstance(source, str | os.PathLike) else placeholder

    words = ["nextitem", "train", word(source, "LOG"), "--out", "model.nxt"]
    stated = {name: value for name, value in options.items() if value is not None}
    if "catalogue" in stated:
        stated["catalogue"] = word(stated["catalogue"], "CATALOGUE")
    for name, value, field in ReadOptions.parse(stated).describe():
        if value != field.default:
            words += [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(words)


def _written(microseconds: np.integer) -> str:
    return str(np.datetime64(int(microseconds), "us")).rstrip("0").rstrip(".") + "Z"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items()) or "none"


def _aligned(rows: list[list[str]]) -> str:
    return indent(text_table(rows[0], rows[1:], "<" * len(rows[0])), "  ")
