"""Logs as plain lists, for comparing."""

import numpy as np

from tests.core.builders import split


def items_of(log):
    return split(log.sessions.offsets, np.array(log.ids.items.decode(log.sessions.items)))


def letters_of(log):
    """For logs whose items are single characters."""
    return ["".join(items) for items in items_of(log)]


def users_of(log):
    return [log.ids.users.ids[user] if user >= 0 else None for user in log.sessions.users]


def times_of(log):
    return [str(time) for time in log.sessions.times.astype("M8[us]").astype("M8[s]")]


def table(header, *rows):
    return "".join(f"{line}\n" for line in (header, *rows))


def clicks(*sessions):
    """A CSV with these sessions, numbered from 0, and no times."""
    return table("session_id,item_id", *(f"{number},{item}" for number, row in enumerate(sessions) for item in row))
