"""Sample sessions with each model's answers. Runs keep only numbers, which mean nothing without the log."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nextitem.core.catalogue import Listing
from nextitem.core.ranker import Rules
from nextitem.core.sessions import Cases
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.result import cases_of
from nextitem.recommender import Recommender
from nextitem.studies.jobs import Runs
from nextitem.studies.results import Entry
from nextitem.studies.splits import Split

_SESSIONS, _SHOWN_EVENTS, _ANSWERS = 5, 6, 5
_LONGEST_TITLE = 120


class Example(NamedTuple):
    """Items by title, or by id where they have none. It names no user and no session."""

    session: list[str]
    target: str
    answers: dict[str, list[tuple[str, bool]]]  # by label, each item with whether it is the target


def answers(model: Recommender, split: Split, cases: Cases, rules: Rules) -> np.ndarray:
    """[sampled cases, 5] the best items, as the training log's listing numbers them."""
    best = model.ranker.rank(_sampled(cases).prefixes, _ANSWERS, rules).items
    numbers = split.train.listing.items.encode(model.ids.items.decode(best.ravel())).reshape(best.shape)
    return np.where(best == UNKNOWN, UNKNOWN, numbers)


def examples_of(split: Split, entries: Mapping[str, Entry], runs: Runs, fold: int = 1) -> Iterator[Example]:
    """`entries` go by label, and `split` is that of their `fold`."""
    found = {}
    for label, entry in entries.items():
        key = next((run.key for run in entry.runs if run.fold == fold and run.key in runs), None)
        if key and "examples" in (arrays := runs.arrays(key)):
            found[label] = arrays["examples"]
    train, test, sessions = split.train.listing, split.test.listing, split.test.sessions
    prefixes = _sampled(cases_of(split.test, split.test.ids, split.keep_reloads, split.target)).prefixes
    for number, (start, end) in enumerate(zip(prefixes.starts, prefixes.ends, strict=True)):
        *session, target = sessions.items[max(start, end - _SHOWN_EVENTS) : end + 1].tolist()
        wanted = train.items.encode([test.items.ids[target]])[0]
        best = {
            label: [(_title(train, item), item == wanted) for item in items[number].tolist() if item != UNKNOWN]
            for label, items in found.items()
        }
        earlier = ["…"] * int(end - start > _SHOWN_EVENTS)
        yield Example([*earlier, *(_title(test, item) for item in session)], _title(test, target), best)


def _sampled(cases: Cases) -> Cases:
    """The last case of a few sessions, drawn without regard to any model."""
    return cases[np.flatnonzero(np.diff(cases.prefixes.rows, append=-1))].sample(_SESSIONS)


def _title(listing: Listing, item: int) -> str:
    title = listing.catalogue.title(item) or listing.items.ids[item]
    return title if len(title) <= _LONGEST_TITLE else f"{title[:_LONGEST_TITLE]}…"
