"""What attributes and event types are worth: `python -m benchmarks.catalogue LOGS [--only ROW] [--set KEY=VALUE]`.

LOGS is a folder with ml-100k.inter, ml-100k.item, online_retail.parquet and rees46_events.csv. The rows measure
quality and not time, so a busy machine does no harm.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nextitem
from benchmarks.processes import HOME
from benchmarks.record import Result, Target
from nextitem.cli.common import parse_assignments
from nextitem.core.catalogue import Listing
from nextitem.core.log import Log
from nextitem.core.ranker import Rules
from nextitem.core.sessions import Cases
from nextitem.core.vocabulary import Vocabulary
from nextitem.data.cleaning import keeping
from nextitem.evaluation.intervals import intervals
from nextitem.evaluation.metrics import gains, rank_targets
from nextitem.evaluation.result import cases_of

_METRICS = ("hr@20", "mrr@20")
_SAMPLED_CASES = 10_000
_REES46_TEST_SHARE = 0.25  # the log is so short that a tenth would leave under 1,000 cases


def withheld(log: Log, draws: int, settings: dict[str, str]) -> Result:
    """Each draw takes a random tenth of the items out of the older sessions, and leaves them in the catalogue."""
    older, newer, _ = nextitem.split(log)
    figures = []
    for draw in range(draws):
        hidden = log.ids.items.decode(np.random.default_rng(draw).permutation(len(log.ids.items))[::10])
        kept = ~np.isin(older.sessions.items, older.ids.items.encode(hidden))
        model = nextitem.train(keeping(older, kept).with_listing(log.listing), "auto", progress=False, **settings)
        mask, learned = np.isin(model.ids.items.ids, hidden), model.ranker.item_counts > 0
        cases = cases_of(newer, model.ids, keep_reloads=False)
        new, old = (cases[chosen[cases.targets]].sample(_SAMPLED_CASES) for chosen in (mask, learned))

        def hit_rate(cases: Cases, mask: np.ndarray | None, model: Any = model) -> dict[str, Any]:
            return _mean(gains(rank_targets(model.ranker, cases, Rules(mask=mask)).ranks, "hr@20"), cases)

        among, chance = hit_rate(new, mask), 20 / len(hidden)
        figures.append(
            {
                "withheld items": len(hidden),
                "chance": chance,
                "times chance": among["mean"] / chance,
                "hr@20 of withheld targets, among withheld items": among,
                "hr@20 of withheld targets, among all items": hit_rate(new, None),
                "hr@20 of learned targets, among all items": hit_rate(old, None),
                "hr@20 of learned targets, among learned items": hit_rate(old, learned),
                "model": model.training.notes["summary"],
            }
        )
    ratio = float(np.mean([each["times chance"] for each in figures]))
    return Result({"settings": settings, "draws": figures}, [Target("HR@20 over chance", ratio, "at least", 3)])


def rees46(log: Log, settings: dict[str, str]) -> Result:
    """Each variant on the same test cases, and its paired gain over the variant that lacks one thing."""
    older, newer, _ = nextitem.split(log, share=_REES46_TEST_SHARE)
    untyped = replace(older, sessions=replace(older.sessions, event_types=None))
    untyped = replace(untyped, ids=untyped.ids._replace(event_types=Vocabulary()))
    variants = {
        "attention": ("attention", untyped, None),
        "attention, types": ("attention", older, "attention"),
        "auto": ("auto", untyped.with_listing(Listing()), None),
        "auto, types": ("auto", older.with_listing(Listing()), "auto"),
        "auto, types, attributes": ("auto", older, "auto, types"),
        # An upper bound: this catalogue's new items are just those that get clicked, where a real one has more.
        "auto, types, attributes, later items listed": (
            "auto",
            older.with_listing(log.listing),
            "auto, types, attributes",
        ),
    }
    columns, figures = {}, {}
    for label, (name, part, against) in variants.items():
        model = nextitem.train(part, name, progress=False, **settings)
        result = nextitem.evaluate(model, newer)
        cases, columns[label] = result.ranks.cases, {metric: gains(result.ranks.ranks, metric) for metric in _METRICS}
        figures[label] = {metric: _mean(column, cases) for metric, column in columns[label].items()}
        if against:
            gain = {metric: _mean(columns[label][metric] - columns[against][metric], cases) for metric in _METRICS}
            figures[label][f"gain over {against}"] = gain
        figures[label] |= {"unknown targets": result.unknown_targets, "model": model.training.notes.get("summary")}
    purchases = len(cases_of(newer, newer.ids, False, "purchase"))
    return Result({"settings": settings, "variants": figures, "test cases of purchase": purchases})


def _mean(values: np.ndarray, cases: Cases) -> dict[str, Any]:
    return {"mean": values.mean(), "95%": intervals([values], cases.prefixes.rows)[0], "cases": len(cases)}


def main() -> None:
    rows: dict[str, tuple[Callable[[Path], Log], Callable[..., Result]]] = {
        "movielens": (
            lambda logs: nextitem.read(logs / "ml-100k.inter", catalogue=logs / "ml-100k.item"),
            partial(withheld, draws=3),
        ),
        "retail": (
            lambda logs: nextitem.read(logs / "online_retail.parquet", filter="Quantity > 0"),
            partial(withheld, draws=1),
        ),
        "rees46": (lambda logs: nextitem.read(logs / "rees46_events.csv"), rees46),
    }
    parser = argparse.ArgumentParser("python -m benchmarks.catalogue", description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--only", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the models")
    parser.add_argument("--out", type=Path, default=HOME / "results", metavar="DIR")
    options = parser.parse_args()
    for name in options.only:
        read, measure = rows[name]
        result = measure(read(options.logs), settings=parse_assignments(options.set))
        command = " ".join([parser.prog, "LOGS --only", name, *(f"--set {each}" for each in options.set)])
        result.save(f"catalogue-{name}", options.out, command)
        print(name, *result.targets, sep="\n    ", flush=True)


if __name__ == "__main__":
    main()
