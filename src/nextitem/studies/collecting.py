"""From finished runs to summaries and paired tests. What no run on disk bears on is left as it was."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from nextitem.evaluation.intervals import intervals
from nextitem.evaluation.metrics import METRICS, gains
from nextitem.evaluation.paired import holm, paired_p
from nextitem.studies import breakdowns
from nextitem.studies.jobs import Runs
from nextitem.studies.results import Difference, Entry, PairedTest, Results, Summary

_Folds = dict[int, list[dict[str, np.ndarray]]]  # the arrays of each fold's seeds


def collect(results: Results, runs: Runs) -> None:
    @cache
    def folds_of(data: str, name: str) -> _Folds:
        entry, folds = results.entry(data, name), defaultdict(list)
        for run in entry.runs if entry else []:
            if run.key in runs:
                folds[run.fold].append(runs.arrays(run.key))
        return folds

    for entry in results.entries:
        records = {run.key: runs.record(run.key) for run in entry.runs if run.key in runs}
        for run in entry.runs:
            if run.key in records:
                run.metrics, run.error = {key: records[run.key]["metrics"][key] for key in breakdowns.METRICS}, None
            else:
                run.error = runs.failure(run.key) or run.error
        if records and (entry.summary is None or entry.summary.keys != list(records)):
            entry.summary = _summary(records, folds_of(entry.data, entry.name))
            forget_tests(results, entry)
    for test in results.tests:
        if not test.metrics:
            ours, theirs = folds_of(test.data, test.name), folds_of(test.data, test.against)
            test.metrics = _differences(ours, theirs, results.metrics)
    _correct(results.tests)


def forget_tests(results: Results, entry: Entry) -> None:
    for test in results.tests:
        if test.data == entry.data and entry.name in (test.name, test.against):
            test.metrics = {}


def _summary(records: dict[str, dict[str, Any]], folds: _Folds) -> Summary:
    found = list(records.values())
    columns = {metric: _gains(folds, folds, metric) for metric in METRICS}
    sessions = _sessions(folds, folds)
    numbers = [
        record["measures"] | {name: value for name, value in record["notes"].items() if isinstance(value, int | float)}
        for record in found
    ]
    measures = {name: float(np.mean([run[name] for run in numbers if name in run])) for name in numbers[0]}
    return Summary(
        keys=list(records),
        cases=len(sessions),
        sessions=len(np.unique(sessions)),
        metrics={metric: column.mean() for metric, column in columns.items()},
        intervals=dict(zip(METRICS, intervals(columns.values(), sessions), strict=True)),
        measures=measures,
        by=_pooled([record["by"] for record in found], len(folds)),
        validation=found[0]["validation"],
        notes=found[0]["notes"],
        machines=list({repr(record["machine"]): record["machine"] for record in found}.values()),
        versions=sorted({record["versions"] for record in found}),
    )


def _pooled(found: list[dict[str, dict[str, list[float]]]], folds: int) -> dict[str, dict[str, list[float]]]:
    pooled: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for name, label in {(name, label): None for by in found for name, groups in by.items() for label in groups}:
        rows = np.array([by[name][label] for by in found if label in by[name]])  # [runs, 1 + metrics]
        means = np.average(rows[:, 1:], axis=0, weights=rows[:, 0])
        pooled[name][label] = [round(rows[:, 0].sum() * folds / len(found)), *means.round(4)]
    return pooled


def _differences(ours: _Folds, theirs: _Folds, metrics: list[str]) -> dict[str, Difference]:
    shared = sorted(ours.keys() & theirs.keys())
    found = {}
    for metric in metrics if shared else []:
        differences = _gains(ours, shared, metric) - _gains(theirs, shared, metric)
        p = float(f"{paired_p(differences, _sessions(ours, shared)):.4g}")  # as saved, so its correction is stable
        found[metric] = Difference(difference=differences.mean(), p=p)
    return found


def _correct(tests: list[PairedTest]) -> None:
    families = defaultdict(list)
    for test in tests:
        for metric, difference in test.metrics.items():
            families[test.family, metric].append(difference)
    for family in families.values():
        for difference, corrected in zip(family, holm([difference.p for difference in family]), strict=True):
            difference.corrected = corrected


def _gains(folds: _Folds, chosen: Iterable[int], metric: str) -> np.ndarray:
    by_rank = gains(np.arange(256), metric)
    return np.concatenate([np.mean([by_rank[run["ranks"]] for run in folds[fold]], axis=0) for fold in chosen])


def _sessions(folds: _Folds, chosen: Iterable[int]) -> np.ndarray:
    return np.concatenate([folds[fold][0]["sessions"] for fold in chosen])
