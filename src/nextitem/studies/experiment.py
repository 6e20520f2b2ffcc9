"""What `compare` and `reproduce` share: try the grids, run what is missing, and keep `results.json` true."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from nextitem.core.errors import NextItemError
from nextitem.core.progress import Progress
from nextitem.registry import plugin_of, scorer_class
from nextitem.studies.collecting import collect, forget_tests
from nextitem.studies.jobs import Job, Runs
from nextitem.studies.pool import Pool
from nextitem.studies.ray_pool import RayPool
from nextitem.studies.results import FILE, Entry, Results, RunResult, Trial
from nextitem.studies.splits import Split
from nextitem.studies.worker import Machine, check_device
from nextitem.workflow.cluster import check_cluster

type Layer = Mapping[str, Any]
type _Tried = Mapping[tuple[str | None, str | None], float | None]  # figures, by a trial's key and metric
_WRITTEN = ("results.csv", "results.md", "report.html", "tables")


@dataclass(frozen=True, eq=False)
class Grid:
    """Settings to try on validation data. Several candidates can share one, and so its winner."""

    split: Split
    model: str
    base: Sequence[Layer]
    trials: Sequence[Layer]
    metric: str = "ndcg@20"

    def jobs(self) -> list[Job]:
        settings = (full_settings(self.model, *self.base, trial) for trial in self.trials)
        return [Job(self.split, self.model, each, seed=0, trial=True) for each in settings]


@dataclass(frozen=True, eq=False)
class Candidate:
    """An entry that is yet to be run. Its grid's winner goes over `settings`, and `overrides` go over that."""

    data: str
    name: str
    model: str
    folds: Mapping[int, Split]
    settings: Sequence[Layer] = ()
    grid: Grid | None = None
    overrides: Sequence[Layer] = ()
    part_of: str | None = None  # the candidate that holds this very network, which is then fitted once for both


def full_settings(model: str, *layers: Layer) -> dict[str, Any]:
    return {name: value for name, value, _ in scorer_class(model).Config.parse(*layers).describe()}


def combinations(grid: Layer | Sequence[Layer]) -> list[dict[str, Any]]:
    """Every combination of a table's listed values, or of several tables in turn. Settings may be nested."""
    if isinstance(grid, list | tuple):
        return [trial for table in grid for trial in combinations(table)]
    if not isinstance(grid, Mapping):
        raise NextItemError(f"A grid is a table of settings, such as dim = [64, 128], and {grid!r} is not.")
    axes = [
        combinations(values) if isinstance(values, Mapping) else values if isinstance(values, list) else [values]
        for values in grid.values()
    ]
    return [dict(zip(grid, chosen, strict=True)) for chosen in product(*axes)]


def open_results(out: Path, study: str, metrics: list[str]) -> Results:
    """The results that `out` holds so far. Those of another study are never overwritten, nor are the user's files."""
    if not os.path.exists(out / FILE) and (taken := [name for name in _WRITTEN if os.path.exists(out / name)]):
        raise NextItemError(f"The results would overwrite {out / taken[0]}. Move it, or give another --out.")
    results = Results.load(out) if os.path.exists(out / FILE) else Results(study=study, metrics=metrics)
    if results.study != study:
        raise NextItemError(f"{out} holds the results of {results.study!r}, not of {study!r}. Give another --out.")
    return results


def runs_in(out: Path) -> Runs:
    return Runs(out / "runs")


def carry_out(
    results: Results, out: Path, candidates: Sequence[Candidate], seeds: Sequence[int], machine: Machine, say: Progress
) -> None:
    """Runs start in the order of `candidates`. The plan is saved first, so that killed work can still be collected."""
    for candidate in candidates:  # Bad settings are refused before anything is trained.
        full_settings(candidate.model, *candidate.settings, *candidate.overrides)
    grids = {candidate.grid: None for candidate in candidates if candidate.grid}
    # A trial leaves one figure, so `results` can stand in for its run.
    tried = {(trial.key, trial.metric): trial.validation for entry in results.entries for trial in entry.trials}
    trials = {
        job: f"A trial of {job.model}"
        for grid in grids
        for job in grid.jobs()
        if tried.get((job.key, grid.metric)) is None
    }
    _check_seeds(seeds)
    runs = _prepared(out)
    results.save(out)
    try:
        with (Pool if machine.ray is None else RayPool)(runs, machine) as pool:
            _run_missing(pool, runs, trials, say)
            planned = {candidate: _plan(results, runs, tried, candidate, seeds) for candidate in candidates}
            jobs = {
                job: f"{candidate.name} on {candidate.data}" if len(results.data) > 1 else candidate.name
                for candidate, own in _with_parts(planned).items()
                for job in own
            }
            results.save(out)
            _run_missing(pool, runs, jobs, say)
    finally:
        collect(results, runs)
        results.save(out)


def checked(machine: Machine) -> Machine:
    """For the start of a study, before its data is read."""
    if machine.jobs < 0 or (machine.threads is not None and machine.threads < 1):
        raise NextItemError("jobs must be 0 or more, and threads 1 or more.")
    if machine.ray is None:
        check_device(machine.device)
    elif machine.jobs != 1:
        raise NextItemError("With --ray, as many runs go at once as the cluster has room for. Leave --jobs out.")
    else:
        check_cluster(machine.ray, machine.device)
    return machine


def _check_seeds(seeds: Sequence[int]) -> None:
    if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**63 for seed in seeds):
        raise NextItemError(f"Give one or more different seeds from 0 up, not {list(seeds)}.")


def _prepared(out: Path) -> Runs:
    runs = runs_in(out)
    try:
        runs.folder.mkdir(parents=True, exist_ok=True)
        (runs.folder / ".gitignore").write_text("*\n")  # The results are small enough to commit; the runs are not.
    except OSError as error:
        raise NextItemError(f"Cannot write to the folder {out}: {error.strerror}. Give another --out.") from None
    return runs


def _plan(results: Results, runs: Runs, tried: _Tried, candidate: Candidate, seeds: Sequence[int]) -> list[Job]:
    """Enters a candidate in `results`. It keeps the runs of other folds and seeds that it had with these settings."""
    trials = list(_trials(candidate.grid, runs, tried)) if candidate.grid else []
    winner = max(trials, key=lambda trial: trial.validation or 0).settings if trials else {}
    settings = full_settings(candidate.model, *candidate.settings, winner, *candidate.overrides)
    entry = Entry(data=candidate.data, name=candidate.name, model=candidate.model, settings=settings, trials=trials)
    entry.part_of = candidate.part_of
    if plugin := plugin_of(candidate.model):
        entry.plugin = f"{plugin.origin}, with the checksum {plugin.checksum}"
    jobs = {
        (fold, seed): Job(split, candidate.model, settings, seed, as_part=candidate.part_of is not None)
        for fold, split in candidate.folds.items()
        for seed in seeds
    }
    planned = {place: RunResult(key=job.key, fold=place[0], seed=place[1]) for place, job in jobs.items()}
    if earlier := results.entry(candidate.data, candidate.name):
        results.entries.remove(earlier)
        is_alike = (earlier.model, earlier.part_of, earlier.plugin) == (entry.model, entry.part_of, entry.plugin)
        if is_alike and _same(earlier.settings, settings):
            planned = {(run.fold, run.seed): run for run in earlier.runs if run.key in runs} | planned
    entry.runs = [planned[place] for place in sorted(planned)]
    if earlier and earlier.summary and all(run.key in runs for run in entry.runs):
        entry.summary = earlier.summary  # which `collect` renews if it rests on other runs
    else:
        forget_tests(results, entry)
    results.entries.append(entry)
    return list(jobs.values())


def _with_parts(planned: Mapping[Candidate, list[Job]]) -> dict[Candidate, list[Job]]:
    parts = {candidate.part_of: jobs for candidate, jobs in planned.items() if candidate.part_of}
    return {
        candidate: [replace(job, part=part) for job, part in zip(jobs, parts[candidate.name], strict=True)]
        if candidate.name in parts
        else jobs
        for candidate, jobs in planned.items()
    }


def _same(saved: Layer, settings: Layer) -> bool:
    return saved == {name: list(value) if isinstance(value, tuple) else value for name, value in settings.items()}


def _trials(grid: Grid, runs: Runs, tried: _Tried) -> Iterable[Trial]:
    for settings, job in zip(grid.trials, grid.jobs(), strict=True):
        figure = (
            runs.record(job.key)["validation"][grid.metric] if job.key in runs else tried.get((job.key, grid.metric))
        )
        yield Trial(
            settings=dict(settings), key=job.key, metric=grid.metric, validation=figure, error=runs.failure(job.key)
        )


def _run_missing(pool: Pool | RayPool, runs: Runs, labels: Mapping[Job, str], progress: Progress) -> None:
    """Jobs with one key run once. One that failed before is tried again."""
    distinct: dict[str, Job] = {}
    for job in labels:
        distinct.setdefault(job.key, job)
    missing = [job for key, job in distinct.items() if key not in runs]
    if distinct:
        progress.say(f"{len(missing):,} runs to do, and {len(distinct) - len(missing):,} done before.")
    carried = {job.part for job in missing}
    ended = pool.run([job for job in missing if job not in carried])
    for number, job in enumerate((each for whole in ended for each in missing if each in (whole.part, whole)), 1):
        if job.key not in runs:
            outcome = f"failed. {runs.failure(job.key)}"
        else:
            record = runs.record(job.key)
            kind, metrics = ("validation ", record["validation"]) if job.trial else ("", record["metrics"])
            seconds = record["measures"]["train_seconds"]
            outcome = f"{kind}HR@20 {metrics['hr@20']:.2%}, MRR@20 {metrics['mrr@20']:.2%}, trained in {seconds:,.1f} s"
        progress.say(f"[{number}/{len(missing)}] {labels[job]}: {outcome}")
