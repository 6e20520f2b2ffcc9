"""The pickled `train.txt`, `test.txt` and `all_train_seq.txt` of session recommendation papers."""

import os
import pickle
import re
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.data.datasets.building import log_of

_OPENING = re.compile(rb"\x80[\x02-\x05]|\(+lp\d\n")  # binary protocols, and Python 2's text
_INSTRUCTIONS = (
    *("PROTO", "FRAME", "STOP", "MARK", "MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT", "GET", "BINGET", "LONG_BINGET"),
    *("LIST", "EMPTY_LIST", "APPEND", "APPENDS", "TUPLE", "EMPTY_TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"),
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
)


def _refuse(unpickler: object) -> NoReturn:
    raise pickle.UnpicklingError("it holds text or objects, and loading those could run code")


class _ListsOnly(pickle._Unpickler):
    """It knows no instruction that looks a name up or makes an object.

    The C unpickler cannot be restricted so, and one damaged index makes it fill gigabytes of memory.
    """

    dispatch = dict.fromkeys(range(256), _refuse) | {
        code: pickle._Unpickler.dispatch[code] for code in (getattr(pickle, name)[0] for name in _INSTRUCTIONS)
    }


def is_pickle(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source) or not os.access(source, os.R_OK):
        return False
    with open(source, "rb") as file:
        return _OPENING.match(file.read(8)) is not None


def read_pickle(path: Path, first_id: int = 0) -> Log:
    """A list of sessions, or a pair of prefixes and targets. Sessions are numbered from `first_id`."""
    try:
        with path.open("rb") as file:
            content = _ListsOnly(file).load()
        # Lists can refer to each other, so a small file could stand for any number of events.
        sessions = _sessions(content, most_events=path.stat().st_size)
        items = list(chain.from_iterable(sessions))
        if not items or not set(map(type, items)) <= {int, float} or any(item % 1 for item in items):
            raise ValueError("its sessions are empty, or hold more than whole numbers")
        numbers = np.arange(first_id, first_id + len(sessions)).repeat(list(map(len, sessions)))
        return log_of(numbers, np.array(items, np.int64))
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise NextItemError(
            f"Cannot read the pickle {path}: {str(error) or 'it is damaged'}. Only lists and tuples of numbers are "
            "read: a list of sessions, or a pair of prefixes and targets. Save anything else as CSV."
        ) from None


def _sessions(content: Any, most_events: int) -> list[list[int]]:
    is_pair = _is_list_of_lists(content) and len(content) == 2 and content[0] and _is_list_of_lists(content[0])
    lists = content[0] if is_pair else content
    if not _is_list_of_lists(lists):
        raise ValueError("it holds no list of sessions")
    if sum(map(len, lists)) > most_events:
        raise ValueError("it repeats its lists by reference")
    if not is_pair:
        return lists
    if len(lists) != len(content[1]):
        raise ValueError(f"it has {len(lists):,} prefixes but {len(content[1]):,} targets")
    sessions, longer = [], None
    for prefix, target in zip(map(list, lists), content[1], strict=True):
        if [*prefix, target] != longer:
            sessions.append([*prefix, target])
        longer = prefix
    if sum(len(session) - 1 for session in sessions) != len(lists):
        raise ValueError("it does not list each session's prefixes together and longest first, as `test.txt` does")
    return sessions


def _is_list_of_lists(value: Any) -> bool:
    return isinstance(value, list | tuple) and set(map(type, value)) <= {list, tuple}
