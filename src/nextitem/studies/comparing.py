"""`compare`: several models or settings on one split."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import date
from itertools import combinations as pairs
from pathlib import Path
from typing import Any

import numpy as np

from nextitem.core.aim import target_positions
from nextitem.core.errors import NextItemError, unknown_name
from nextitem.core.files import atomic_path
from nextitem.core.progress import Progress, progress_for
from nextitem.core.settings import dotted
from nextitem.core.threads import limit_threads
from nextitem.data.datasets.names import own_validation, protocol_of
from nextitem.data.reading import read
from nextitem.studies.examples import examples_of
from nextitem.studies.experiment import (
    Candidate,
    Grid,
    Layer,
    carry_out,
    checked,
    combinations,
    full_settings,
    open_results,
    runs_in,
)
from nextitem.studies.leaderboard import METRICS, Comparison
from nextitem.studies.results import PairedTest
from nextitem.studies.splits import Split, has_own_test, oddities, period
from nextitem.studies.worker import Machine
from nextitem.workflow.plan import make_plan, read_toml
from nextitem.workflow.splitting import split as split_by_time
from nextitem.workflow.targets import checked_target, too_few

_DATA = "log"
_DEFAULT_MODELS = ("pop", "covisit", "vstan", "gru4rec", "attention", "auto")
_PART, _WHOLE = "attention", "auto"
type Models = str | Sequence[str] | Mapping[str, Layer]


def compare(
    log: Any,
    models: Models | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    test: Any = None,
    at: str | date | None = None,
    settings: Layer | None = None,
    grids: Mapping[str, Layer] | str | os.PathLike[str] | None = None,
    seeds: int | Sequence[int] = 1,
    keep_reloads: bool | None = None,
    target: str | None = None,
    exclude_seen: bool = False,
    later_history: bool = False,
    examples: bool = False,
    reading: Layer | None = None,
    device: str = "auto",
    jobs: int = 1,
    threads: int | None = None,
    ray: str | None = None,
    progress: bool | Progress = True,
) -> Comparison:
    """Trains each of `models` on `log`, and scores all of them on the same later cases.

    A model is a name, `name:key=value:...` or a TOML file; or give `{"label": {"model": "narm", "dim": 64}}`.
    `settings` go to every model that has them. `grids` lists, by label, values to try on validation data. The test
    sessions are those of `test`, of a named dataset, from `at` on, or else the newest tenth. Each run is saved in
    `out` as it ends, and is not run again. `out` also gets `report.html`, which holds sample sessions only with
    `examples`. `jobs=0` runs in this process, and `ray` on the Ray cluster at that address, or on a "local" one.
    """
    say, machine = progress_for(progress), checked(Machine(device, jobs, threads, ray))
    if out is not None and any(_is_same_place(out, source) for source in (log, test)):
        raise NextItemError(f"{out} is both the log and the folder of results. Give another --out.")
    contenders = None if models is None else _contenders(models)
    rules = {name: True for name, on in (("exclude_seen", exclude_seen), ("later_history", later_history)) if on}
    with limit_threads(threads):
        split, described = _split(log, test, at, reading or {}, keep_reloads, target, rules, say)
    contenders = contenders or _contenders([*_DEFAULT_MODELS, *(["dtc"] if len(split.train.ids.users) else [])])
    candidates = _candidates(contenders, split, settings or {}, grids or {})
    if models is None:
        candidates = _sharing(candidates)

    with tempfile.TemporaryDirectory() if out is None else nullcontext(out) as place:
        folder = Path(place)
        results = open_results(folder, "compare", METRICS)
        results.entries = []
        results.data = {_DATA: described}
        results.tests = [PairedTest(family="all", data=_DATA, name=a, against=b) for a, b in pairs(contenders, 2)]
        chosen_seeds = range(seeds) if isinstance(seeds, int) else seeds
        carry_out(results, folder, candidates, chosen_seeds, machine, say)
        comparison = Comparison(results)
        with atomic_path(folder / "results.md") as temporary:
            temporary.write_text(comparison.to_markdown(), "utf-8")
        if out is not None and comparison.ranked:
            _report(comparison, folder, split if examples else None)
            say.say(f"Wrote {folder / 'report.html'}, with its figures and tables, and results.json.")
    if not comparison.ranked:
        raise NextItemError(f"No model could be trained. {results.entries[0].name}: {results.entries[0].error}")
    return comparison


def _report(comparison: Comparison, folder: Path, shown: Split | None) -> None:
    from nextitem.studies.report.pages import comparison_page  # here, so that Matplotlib stays out of runs' memory
    from nextitem.studies.report.writing import write_report

    runs = runs_in(folder)
    samples = list(examples_of(shown, comparison.entries, runs)) if shown else []
    write_report(comparison_page(comparison, runs, samples), comparison.results, folder)


def _sharing(candidates: list[Candidate]) -> list[Candidate]:
    """`attention` is the network inside `auto`, unless a grid sets them apart."""
    if any(each.grid for each in candidates if each.name in (_PART, _WHOLE)):
        return candidates
    return [replace(each, part_of=_WHOLE) if each.name == _PART else each for each in candidates]


def _is_same_place(out: str | os.PathLike[str], source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(out).resolve() == Path(source).resolve()


def _contenders(models: Models) -> dict[str, tuple[str, Layer]]:
    """Each label's model and own settings. A model that is listed twice gets a number."""
    listed: list[tuple[str, Layer]]
    if isinstance(models, Mapping):
        listed = [(label, {"model": label, **layer}) for label, layer in models.items()]
    else:
        texts = models.split(",") if isinstance(models, str) else models
        listed = [_parsed(text.strip()) for text in texts if text.strip()]
    if not listed:
        raise NextItemError("There is no model to compare. Name some, as in --models pop,attention.")
    contenders: dict[str, tuple[str, Layer]] = {}
    for number, (label, layer) in enumerate(listed, 1):
        own = {name: value for name, value in layer.items() if name != "model"}
        model = make_plan(None, {"model": layer.get("model")}, own).model
        contenders[f"{label} ({number})" if label in contenders else label] = model, own
    return contenders


def _parsed(text: str) -> tuple[str, Layer]:
    if text.endswith(".toml"):
        # The seeds, the target and the rule for reloads are the comparison's, and the same for all.
        layer = read_toml(Path(text))
        return Path(text).stem, {name: layer[name] for name in layer if name not in ("seed", "keep_reloads", "target")}
    model, *assignments = text.split(":")
    if not all("=" in assignment for assignment in assignments):
        raise NextItemError(f"Cannot read the model {text!r}. Write its settings as in narm:dim=64:epochs=5.")
    return text, {"model": model, **dict(assignment.split("=", 1) for assignment in assignments)}


def _candidates(
    contenders: dict[str, tuple[str, Layer]],
    split: Split,
    shared: Layer,
    grids: Mapping[str, Layer] | str | os.PathLike[str],
) -> list[Candidate]:
    shared = dict(dotted(shared))
    known = {label: full_settings(model) for label, (model, _) in contenders.items()}
    _check_known("setting", shared, [name for names in known.values() for name in names])
    tables = grids if isinstance(grids, Mapping) else read_toml(Path(grids))
    _check_known("model of this comparison", tables, contenders)
    trials = {label: combinations(table) for label, table in tables.items()}
    if len(counts := {len(each) for each in trials.values()}) > 1 or 0 in counts:
        listed = ", ".join(f"{label} {len(each)}" for label, each in trials.items())
        raise NextItemError(f"A fair comparison gives each grid the same number of trials, not: {listed}. Even them.")
    candidates = []
    for label, (model, own) in contenders.items():
        layers = [{name: value for name, value in shared.items() if name in known[label]}, own]
        grid = Grid(split, model, layers, trials[label]) if label in trials else None
        candidates.append(Candidate(_DATA, label, model, {1: split}, layers, grid))
    return candidates


def _check_known(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise unknown_name(kind, unknown[0], known)


def _split(
    source: Any,
    later: Any,
    at: str | date | None,
    reading: Layer,
    keep_reloads: bool | None,
    target: str | None,
    rules: dict[str, bool],
    progress: Progress,
) -> tuple[Split, dict[str, Any]]:
    if later is not None and at is not None:
        raise NextItemError("--test and --at are two ways to choose the test sessions. Give one of them.")
    if keep_reloads is None:
        keep_reloads = protocol_of(source).get("keep_reloads", False)
    if later is None and at is None and has_own_test(source):
        later = source
    train = read(source, **reading)
    for message in train.messages:
        progress.say(message)
    notes = list(oddities(train))
    if later is None:
        train, test, doubts = split_by_time(train, at)
        warnings = list(doubts)
    else:
        test, warnings = read(later, like=train.layout), []
        if (trained_on := np.isin(test.fingerprints(), train.fingerprints())).any():
            warnings.append(f"Skipped {trained_on.sum():,} test sessions that are also in the training log.")
            test = test.take(np.flatnonzero(~trained_on))
        before, after = train.sessions.times, test.sessions.times
        if before is not None and after is not None and (after < before.max()).any():
            warnings.append("Some test sessions begin before the training log ends, which can flatter the models.")
    if not len(test.sessions.target_positions(keep_reloads)):
        raise NextItemError(
            "No test session that training lacks moves on to a second item, so there is nothing to predict. Give "
            "later events with --test, or see how sessions were formed with `nextitem inspect`."
        )
    if target is not None:
        target = checked_target(train, target)
        warnings += too_few(len(target_positions(test, False, checked_target(test, target, "the test log"))), target)
        notes.append(f"The cases are events of the type {target}, each predicted from before its item first appears.")
    for warning in warnings:
        progress.say(warning)
    split = Split(train, test, own_validation(train), keep_reloads, rules, target=target)
    options = {name: value for name, value in train.layout.items() if name.endswith("_col") or name in ("gap", "ties")}
    described = {"splits": [split.describe()], "warnings": warnings, "notes": notes, "options": options}
    return split, described | {"periods": {"train": period(train), "test": period(test)}}
