"""HetRec 2011's tagging logs, prepared as for COCO (Song et al., WWW 2023). The item is the tag."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nextitem.core.catalogue import Catalogue
from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.core.ordering import by_first_appearance
from nextitem.data.datasets.building import Parts, log_of, parts_by_time, sessions_by_gap

_DAY = 86_400
_LEAST_ROWS = 10
_LONGEST = 20


def lastfm(assignments: Path, tags: Path) -> Parts:
    users, _, items, day, month, year = _columns(assignments, 6)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    seconds = (months.astype("M8[D]") + (day - 1)).astype("M8[s]").astype(np.int64)
    # This edition has dates only. One second past midnight puts each row inside its day, as real times would.
    log = prepare(np.stack([users, items, seconds + 1], axis=1), earliest=1_100_000_000)
    names = dict(line.split("\t") for line in tags.read_text("latin-1").strip().split("\n"))
    return parts_by_time(replace(log, catalogue=Catalogue({"title": [names.get(tag) for tag in log.ids.items.ids]})))


def delicious(assignments: Path) -> Parts:
    users, bookmarks, items, milliseconds = _columns(assignments, 4)
    return parts_by_time(prepare(np.stack([users, items, milliseconds // 1000, bookmarks], axis=1)))


def prepare(rows: np.ndarray, earliest: int = 0) -> Log:
    """`rows` are in file order: user, item, seconds, and whatever else tells two rows apart. Days are UTC."""
    dropped: dict[str, int] = {}

    def keep(kept: np.ndarray, reason: str) -> None:
        nonlocal rows
        rows, dropped[reason] = rows[kept], int((~kept).sum())
        if not len(rows):
            raise NextItemError(f"No row of the HetRec file is left after dropping: {reason}. Use the whole file.")

    keep(rows[:, 2] > earliest, "impossible time")
    keep(_is_first(rows), "duplicate row")
    days = rows[:, 2] // _DAY
    keep((days > days.min()) & (rows[:, 2] <= days.max() * _DAY), "first or last day")
    keep(_counts(rows[:, 0]) >= _LEAST_ROWS, "rare user")
    keep(_counts(rows[:, 1]) >= _LEAST_ROWS, "rare item")
    rows = np.column_stack([rows[:, :3], sessions_by_gap(rows[:, 0], rows[:, 2])])
    keep(_is_first(rows[:, [1, 3]]), "item repeated in its session")
    lengths = _counts(rows[:, 3])
    keep((lengths >= 2) & (lengths <= _LONGEST), "session too short or too long")
    users, items, seconds, sessions = rows.T
    log = log_of(by_first_appearance(sessions)[0] + 1, items, users, seconds)
    return replace(log, dropped={reason: count for reason, count in dropped.items() if count})


def _columns(path: Path, count: int) -> np.ndarray:
    try:
        return np.loadtxt(path, np.int64, skiprows=1, usecols=range(count), ndmin=2).T
    except ValueError as error:
        raise NextItemError(f"{path} is not the HetRec file of that name: {error} Unpack it again.") from None


def _is_first(rows: np.ndarray) -> np.ndarray:
    first = np.zeros(len(rows), bool)
    first[np.unique(rows, axis=0, return_index=True)[1]] = True
    return first


def _counts(values: np.ndarray) -> np.ndarray:
    """How often each value occurs, at each of its places."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[places]
