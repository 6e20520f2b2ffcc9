"""Which values of a model's settings `tune` tries."""

from typing import Any, NamedTuple


class Span(NamedTuple):
    """Every number from `low` to `high`; whole ones if both are whole. With `log`, each decade is as likely."""

    low: float
    high: float
    log: bool = False


class Space(dict[str, Span | list[Any]]):
    """For each setting, a `Span` or a list of values. Its default is always tried too, so `[]` leaves it alone."""


DROPOUT = Span(0.0, 0.7)
