"""From the files of a dataset to its parts."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nextitem.core.log import Log
from nextitem.data.datasets.building import Parts, log_of, parts_by_time, sessions_by_gap
from nextitem.data.datasets.pickles import read_pickle

_LONGEST = 20
_FIRST_CHECK_IN = 1_333_476_060  # STAN's file counts minutes from no stated date, so we start them on 3 April 2012


def pickled_split(train: Path, test: Path) -> Parts:
    older = read_pickle(train)
    return Parts(older, read_pickle(test, first_id=len(older.sessions)))


def tabled_split(train: Path, test: Path) -> Parts:
    return Parts(log_of(*_table(train).T), log_of(*_table(test).T))


def seframe_split(*paths: Path) -> Parts:
    """The training, test and validation files. Each session is cut to its first 20 items."""
    tables = []
    for path in paths:
        lines = (line.split("\t") for line in path.read_text().splitlines()[1:])
        events = [
            (int(session), int(item), int(user), place)
            for session, user, items in lines
            for place, item in enumerate(items.split(","))
        ]
        tables.append(np.array(events))

    def cut(table: np.ndarray) -> Log:
        kept = table[:, 3] < _LONGEST
        return replace(log_of(*table[kept, :3].T), dropped={"past a session's first 20": int((~kept).sum())})

    return Parts(*map(cut, [*tables, np.concatenate(tables)]))


def check_ins(path: Path) -> Parts:
    users, venues, seconds = check_in_rows(path).T
    sessions = sessions_by_gap(users, seconds)
    lengths = np.bincount(sessions)[sessions]
    kept = (lengths >= 2) & (lengths <= _LONGEST)
    log = log_of(sessions[kept], venues[kept], users[kept], seconds[kept])
    return parts_by_time(replace(log, dropped={"session too short or too long": int((~kept).sum())}))


def check_in_rows(path: Path) -> np.ndarray:
    """[events, 3] user, venue and seconds, from STAN's array or from a CSV file."""
    if path.suffix != ".npy":
        return _table(path)
    rows = np.array(np.load(path, mmap_mode="r"), np.int64)
    rows[:, 2] = (rows[:, 2] - rows[:, 2].min()) * 60 + _FIRST_CHECK_IN
    return rows


def _table(path: Path) -> np.ndarray:
    return np.loadtxt(path, np.int64, delimiter=",", skiprows=1, ndmin=2)
