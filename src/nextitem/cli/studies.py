"""The commands for researchers: datasets, compare, tune and reproduce."""

from typing import Annotated

import typer

import nextitem
from nextitem.cli.common import (
    Assignments,
    Device,
    ExcludeSeen,
    Json,
    LogArgument,
    Ray,
    Target,
    Threads,
    parse_assignments,
    show,
    tell,
    with_reading_options,
)
from nextitem.core.errors import NextItemError

commands = typer.Typer()

Jobs = Annotated[int, typer.Option(min=1, metavar="N", help="Runs at once, each in a process of its own.")]
Examples = Annotated[bool, typer.Option("--examples", help="Show sample sessions in the report.")]
LaterHistory = Annotated[
    bool, typer.Option("--later-history", help="Let a user's earlier test sessions into their history.")
]


@commands.command()
def datasets(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[download] [NAME]...", help="Default: list all of them.")
    ] = None,
    download: Annotated[bool, typer.Option("--download", help="The same as `datasets download`.")] = False,
    as_json: Json = False,
) -> None:
    """List the public datasets that work by name, or download them."""
    names = names or []
    if names[:1] in (["download"], ["list"]):
        download, names = download or names[0] == "download", names[1:]
    show(nextitem.datasets(*names, download=download), as_json)


@commands.command()
@with_reading_options
def compare(
    log: LogArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder of results. Finished runs in it are used again.")],
    models: Annotated[
        str | None, typer.Option(metavar="A,B", help="Names, NAME:KEY=VALUE:... or TOML files of settings.")
    ] = None,
    test: Annotated[str | None, typer.Option(metavar="LOG", help="Default: the newest tenth of LOG.")] = None,
    at: Annotated[str | None, typer.Option(metavar="DATE", help="Split LOG here instead.")] = None,
    assignments: Assignments = None,
    grids: Annotated[str | None, typer.Option(metavar="FILE.toml", help="Settings to try on validation data.")] = None,
    seeds: Annotated[str, typer.Option(metavar="N", help="How many seeds, or a list such as 1,2,3.")] = "1",
    seed: Annotated[int, typer.Option(metavar="N", help="The first seed.")] = 0,
    keep_reloads: Annotated[bool | None, typer.Option(help="As for train.")] = None,
    target: Target = None,
    exclude_seen: ExcludeSeen = False,
    later_history: LaterHistory = False,
    examples: Examples = False,
    device: Device = "auto",
    jobs: Jobs = 1,
    threads: Threads = None,
    ray: Ray = None,
    as_json: Json = False,
    *,
    reading: dict[str, str],
) -> None:
    """Train several models on one split, and test their differences."""
    try:
        chosen = list(map(int, seeds.split(","))) if "," in seeds else range(seed, seed + int(seeds))
    except ValueError:
        raise NextItemError(f"--seeds takes a count such as 3, or a list such as 1,2,3, not {seeds!r}.") from None
    result = nextitem.compare(
        log,
        models,
        out,
        test=test,
        at=at,
        settings=parse_assignments(assignments),
        grids=grids,
        seeds=chosen,
        keep_reloads=keep_reloads,
        target=target,
        exclude_seen=exclude_seen,
        later_history=later_history,
        examples=examples,
        reading=reading,
        device=device,
        jobs=jobs,
        threads=threads,
        ray=ray,
    )
    show(result, as_json)


@commands.command()
@with_reading_options
def tune(
    log: LogArgument,
    out: Annotated[str, typer.Option(metavar="FILE.toml", help="The best settings, for `train --config`.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="One of `nextitem models`.")] = None,
    trials: Annotated[int | None, typer.Option(min=1, metavar="N", help="Trials in all. Default: 20.")] = None,
    time_budget: Annotated[str | None, typer.Option(metavar="TIME", help="Stop after this time: 90s, 5m.")] = None,
    assignments: Assignments = None,
    space: Annotated[str | None, typer.Option(metavar="FILE.toml", help="Values to try. Default: the model's.")] = None,
    metric: Annotated[str, typer.Option(metavar="NAME", help="The validation figure to raise.")] = "ndcg@20",
    at: Annotated[str | None, typer.Option(metavar="DATE", help="Leave sessions from here on untouched.")] = None,
    whole: Annotated[bool, typer.Option("--whole", help="Also use the newest tenth, on which compare tests.")] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: 0.")] = None,
    keep_reloads: Annotated[bool | None, typer.Option(help="As for train.")] = None,
    target: Target = None,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="Trials that can run at once on Ray.")] = 1,
    device: Device = "auto",
    threads: Threads = None,
    ray: Ray = None,
    as_json: Json = False,
    *,
    reading: dict[str, str],
) -> None:
    """Search a model's settings on validation data. The same command resumes."""
    result = nextitem.tune(
        log,
        model,
        out,
        trials=trials,
        time_budget=time_budget,
        settings=parse_assignments(assignments),
        space=space,
        metric=metric,
        at=at,
        whole=whole,
        seed=seed,
        keep_reloads=keep_reloads,
        target=target,
        reading=reading,
        batch=batch,
        device=device,
        threads=threads,
        ray=ray,
    )
    tell([f"Wrote {out}, for `nextitem train --config`."])
    show(result, as_json)


@commands.command()
def reproduce(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="scl, dtc, or a TOML file like theirs.")],
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: results/STUDY.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Parts, narrowed by dataset or model, as in table,figure4:dhcn:tmall; or core."
        ),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A smoke run on a sliver of the data.")] = False,
    train: Annotated[bool, typer.Option(help="--no-train only draws the results that DIR holds.")] = True,
    tune: Annotated[bool, typer.Option(help="--no-tune skips the grids, and takes each model's defaults.")] = True,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="How many seeds.")] = 1,
    draws: Annotated[bool, typer.Option("--draws", help="COCO's overlapping draws in place of folds.")] = False,
    last_position: Annotated[int | None, typer.Option(metavar="N", help="Score positions 2 to N only.")] = None,
    exclude_seen: ExcludeSeen = False,
    later_history: LaterHistory = False,
    examples: Examples = False,
    device: Device = "auto",
    jobs: Jobs = 1,
    threads: Threads = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Run a paper's experiments, and show them beside its numbers."""
    result = nextitem.reproduce(
        study,
        out,
        only=[selector for each in only or [] for selector in each.split(",")],
        quick=quick,
        train=train,
        tune=tune,
        seeds=seeds,
        draws=draws,
        last_position=last_position,
        exclude_seen=exclude_seen,
        later_history=later_history,
        examples=examples,
        device=device,
        jobs=jobs,
        threads=threads,
        ray=ray,
    )
    show(result, as_json)
