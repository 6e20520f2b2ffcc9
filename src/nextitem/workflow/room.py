"""Refusing a job that cannot fit in memory or on disk, before any time is spent on it."""

import os
from collections.abc import Callable
from pathlib import Path

from nextitem.core.capacity import Need, disk_left, memory_left, spelled
from nextitem.core.errors import NextItemError
from nextitem.core.log import Log
from nextitem.registry import scorer_class
from nextitem.workflow.plan import Plan

_SMALLER = {"max_events": 1_000_000, "dim": 16}  # the settings to lower, in this order, and how far


def check_memory(plan: Plan, log: Log) -> None:
    events, left = len(log.sessions.items), memory_left()
    if (needed := _need(plan, log, {}, events).memory) > left:
        remedy = _remedy(plan, log, lambda need: need.memory <= left)
        raise NextItemError(
            f"Training {plan.model} on {events:,} events and {len(log.ids.items):,} items would take about "
            f"{spelled(needed)} of memory, and there is {spelled(left)}. {remedy}"
        )


def check_room(plan: Plan, log: Log, out: str | os.PathLike[str]) -> None:
    """An earlier model at `out` stays until the new one is whole, so its room does not count."""
    folder = Path(out).resolve().parent

    def fits(need: Need) -> bool:
        return need.file <= disk_left(folder)

    if not fits(need := _need(plan, log, {}, len(log.sessions.items))):
        raise NextItemError(
            f"The model would take about {spelled(need.file)}, and {folder} has {spelled(disk_left(folder))} free. "
            f"{_remedy(plan, log, fits)} Or give an --out on another disk."
        )


def _need(plan: Plan, log: Log, changes: dict[str, int], events: int) -> Need:
    own = scorer_class(plan.model).need(plan.config.model_copy(update=changes), log.ids.sizes, events)
    remembered = sum(array.nbytes for array in log.sessions.to_arrays().values()) * events // len(log.sessions.items)
    return own._replace(file=own.file + remembered)


def _remedy(plan: Plan, log: Log, fits: Callable[[Need], bool]) -> str:
    """Halves settings until the job fits, and then the log."""
    events = whole = len(log.sessions.items)
    changes: dict[str, int] = {}
    for name, least in _SMALLER.items():
        value = min(getattr(plan.config, name, 0), events)
        while value // 2 >= least and not fits(_need(plan, log, changes, events)):
            changes[name] = value = value // 2
    while events > 1 and not fits(_need(plan, log, changes, events)):
        events //= 2
    steps = [f"--set {name}={value}" for name, value in changes.items()]
    if events < whole:
        steps.append(f"a --filter that keeps about {events:,} events" if events > 1 else "fewer items")
    return f"It would fit with {' and '.join(steps)}."
