"""How a log is to be read. The command line builds its flags from this, so it imports nothing heavy."""

import csv
import re
from typing import Any, Literal

from pydantic import Field, field_validator

from nextitem.core.settings import Settings

_SECONDS_IN = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SECONDS_IN |= {"d": 86_400, "day": 86_400}

# A model file must not be able to make its reader open a file or run a statement, and the next log may well be saved
# in another way than this one.
NEVER_REMEMBERED = frozenset({"catalogue", "query", "encoding", "max_bad_rows"})


class ReadOptions(Settings):
    item_col: str | None = None
    """The column of item ids. Every column is found by its usual names unless you give its name or number."""
    session_col: str | None = None
    """The column of session ids, or "none" to make sessions from users and the gap."""
    user_col: str | None = None
    """The column of user ids, or "none"."""
    visitor_col: str | None = None
    """The column of cookie or device ids, which stand in for users who have not logged in, or "none"."""
    time_col: str | None = None
    """The column of times, two joined as in "date+time", or "none" to go by file order."""
    event_col: str | None = None
    """The column of event types, or "none"."""
    gap: str = "30m"
    """Without session ids, a longer pause than this starts a new session: 90s, 30m, 8h, 1d."""
    time_format: str | None = None
    """day-first, month-first, a unit for numbers (s, ms, us, ns, days), or a pattern such as %d.%m.%Y."""
    ties: Literal["auto", "keep", "shuffle"] = "auto"
    """Events at one time keep their file order or are shuffled. auto shuffles baskets only."""
    filter: str | None = None
    """Keep only the rows that meet this condition, such as "quantity > 0"."""
    ignore_items: str | None = None
    """Items never to learn or show, such as postage, with commas between them."""
    session_cap: int = Field(200, ge=2)
    """Training thins out a longer session, or one that loops a quarter as often, so that a bot cannot steer it."""
    catalogue: str | None = None
    """A file with a row for each item: its id, title, category, price and other attributes."""
    table: str | None = None
    """The table of a database, or the sheet of a workbook."""
    query: str | None = None
    """A SELECT statement that gives the log, for a database."""
    rows: Literal["auto", "events", "sessions"] = "auto"
    """Whether a line of a file with no header is one event or one session's list of items."""
    encoding: str | None = None
    """The text's encoding, if it is not UTF-8, UTF-16 or Windows-1252."""
    max_bad_rows: float = Field(0.01, ge=0, le=1)
    """The share of malformed rows above which reading stops."""

    @field_validator("item_col", "session_col", "user_col", "visitor_col", "time_col", "event_col", mode="before")
    @classmethod
    def _number_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int) else value

    @field_validator("ignore_items", mode="before")
    @classmethod
    def _list_as_text(cls, value: Any) -> Any:
        if isinstance(value, list | tuple | set):
            from nextitem.core.vocabulary import as_id

            return ",".join('"' + item.replace('"', '""') + '"' for item in sorted(map(as_id, value)))
        return value

    @field_validator("gap")
    @classmethod
    def _is_a_duration(cls, gap: str) -> str:
        microseconds_in(gap)
        return gap

    @property
    def ignored(self) -> set[str]:
        rows = csv.reader((self.ignore_items or "").splitlines(), skipinitialspace=True)
        return {item.strip() for row in rows for item in row} - {""}

    @property
    def gap_microseconds(self) -> int:
        return microseconds_in(self.gap)


def microseconds_in(duration: str) -> int:
    match = re.fullmatch(r"\s*(\d{1,6}(?:\.\d+)?)\s*([a-z]+)\s*", duration.lower())
    unit = match and (match[2].removesuffix("s") if len(match[2]) > 2 else match[2])
    if not match or unit not in _SECONDS_IN:
        raise ValueError("give a number and a unit, such as 90s, 30m, 8h or 1d")
    return round(float(match[1]) * _SECONDS_IN[unit] * 1_000_000)
