"""Checking that a log has enough of the event type that a model is to aim at."""

from nextitem.core.aim import target_positions
from nextitem.core.errors import NextItemError, unknown_name
from nextitem.core.log import Log
from nextitem.core.vocabulary import UNKNOWN

_FEW_CASES = 200


def checked_target(log: Log, target: str, which: str = "the log") -> str:
    """The log's own spelling of `target`, once it is clear that there is something to predict."""
    types = log.ids.event_types
    if not len(types):
        raise NextItemError(
            f"The target is {target!r}, but {which} has no event types. Name their column with --event-col."
        )
    [number] = types.encode_any_case([target.strip()])
    if number == UNKNOWN:
        raise unknown_name(f"event type of {which}", target, types.ids)
    if not len(target_positions(log, False, types.ids[number])):
        raise NextItemError(
            f"In {which}, every {types.ids[number]} is of its session's first item, so no events come before it to "
            "predict from. Give a longer log, or one that also has the views."
        )
    return types.ids[number]


def too_few(cases: int, target: str | None) -> list[str]:
    """A warning, if one is due."""
    if target is None or cases >= _FEW_CASES:
        return []
    return [
        f"Only {cases:,} cases of {target} could be scored, too few to judge a model by: that takes {_FEW_CASES} or "
        "more. Give a longer log."
    ]
