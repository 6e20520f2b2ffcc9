"""The commands of the main job."""

from contextlib import nullcontext
from typing import Annotated

import typer

import nextitem
from nextitem.cli.common import (
    Assignments,
    Device,
    ExcludeSeen,
    Json,
    LogArgument,
    ModelArgument,
    Ray,
    Target,
    Threads,
    parse_assignments,
    read_log,
    show,
    tell,
    with_reading_options,
)
from nextitem.cli.production import commands as production
from nextitem.cli.rules import Allow, Boosts, Caps, Exclude, Where, parse_rules
from nextitem.cli.studies import commands as studies
from nextitem.core.errors import NextItemError
from nextitem.core.files import check_writable
from nextitem.core.starting import uncollected
from nextitem.core.tables import check_table_path, write_table
from nextitem.core.threads import limit_threads

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.add_typer(production)
app.add_typer(studies)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"nextitem {version('nextitem')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
    plugin: Annotated[
        list[str] | None, typer.Option(metavar="FILE.py", help="A file or module that registers a model of your own.")
    ] = None,
) -> None:
    """Turn an event log into a trained and fairly evaluated next-item recommender."""
    if plugin:
        from nextitem.plugins import use

        use(plugin)


@app.command()
def demo(
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Keep the shop's logs and model here.")] = None,
) -> None:
    """Simulate a shop, train, evaluate and recommend."""
    from nextitem.demo import run_demo

    for paragraph in run_demo(out):
        print(paragraph, end="\n\n", flush=True)


@app.command()
def simulate(
    out: Annotated[str, typer.Argument(metavar="FILE", help="The CSV or Parquet file to write.")],
    sessions: Annotated[int, typer.Option(metavar="N", help="Each has about 5.2 events.")] = 20_000,
    items: Annotated[int, typer.Option(metavar="N")] = 2_000,
    users: Annotated[int | None, typer.Option(metavar="N", help="Default: one for every five sessions.")] = None,
    days: Annotated[float, typer.Option(metavar="N")] = 28,
    seed: Annotated[int, typer.Option(min=0, metavar="N")] = 0,
) -> None:
    """Write a simulated shop's log, of any size."""
    from nextitem.data.simulator import simulated_batches

    check_table_path(out)
    tell([f"Wrote {write_table(simulated_batches(sessions, items, users, days, seed), out):,} events to {out}."])


@app.command()
@with_reading_options
def inspect(log: LogArgument, as_json: Json = False, threads: Threads = None, *, reading: dict[str, str]) -> None:
    """Show how a log was understood, and what is odd about it."""
    with limit_threads(threads):
        show(nextitem.inspect(log, like=None, **reading), as_json)


@app.command()
@with_reading_options
def train(
    log: LogArgument,
    out: Annotated[str, typer.Option(metavar="MODEL", help="The model file to write.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="One of `nextitem models`.")] = None,
    assignments: Assignments = None,
    config: Annotated[str | None, typer.Option(metavar="FILE.toml", help="Settings; flags win over them.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: 0.")] = None,
    keep_reloads: Annotated[
        bool | None, typer.Option(help="Let the item just seen be a target and be recommended. Default: no.")
    ] = None,
    target: Target = None,
    time_budget: Annotated[str | None, typer.Option(metavar="TIME", help="Finish in about this time: 90s, 5m.")] = None,
    threads: Threads = None,
    device: Device = "auto",
    as_json: Json = False,
    *,
    reading: dict[str, str],
) -> None:
    """Train a model on a log, and show its validation figures.

    If it is stopped, the same command goes on from MODEL.checkpoints. Under torchrun, the processes train together.
    """
    check_writable(out, inputs=[log, config])
    with limit_threads(threads):
        from nextitem.workflow.forgetting import forgotten_in, without_sessions_of, without_users
        from nextitem.workflow.plan import make_plan
        from nextitem.workflow.room import check_room
        from nextitem.workflow.training import deadline_after, follow_plan, run_for

        deadline = deadline_after(time_budget)
        choices = {"model": model, "seed": seed, "keep_reloads": keep_reloads, "target": target}
        plan = make_plan(config, choices, parse_assignments(assignments), log)
        run = run_for(plan, device, True, deadline, f"{out}.checkpoints")
        events = without_sessions_of(whole := read_log(log, reading), forgotten_in(out))
        if left_out := len(whole.sessions) - len(events.sessions):
            tell([f"Left out {left_out:,} sessions of users whom {out} has forgotten."])
        check_room(plan, events, out)
        trained = follow_plan(plan, events, run)
        if not run.team.leads:
            return
        trained = without_users(trained, forgotten_in(out))  # with any who were forgotten meanwhile
    trained.save(out)
    run.checkpoints.clear()
    tell([*trained.training.warnings, f"Saved {out}."])
    show(trained.training, as_json)


@app.command()
@with_reading_options
def evaluate(
    model: ModelArgument,
    log: LogArgument,
    exclude_seen: ExcludeSeen = False,
    later_history: Annotated[
        bool, typer.Option("--later-history", help="Add each user's earlier sessions in LOG to their history.")
    ] = False,
    ranks: Annotated[str | None, typer.Option(metavar="FILE", help="Write each case's rank as CSV or Parquet.")] = None,
    depth: Annotated[int, typer.Option(metavar="N", help="How far down --ranks looks for the target.")] = 20,
    cases: Annotated[str | None, typer.Option(metavar="FILE", help="Write the cases, for another system.")] = None,
    recommendations: Annotated[
        str | None, typer.Option(metavar="FILE", help="Score this table of another system's, on the same cases.")
    ] = None,
    threads: Threads = None,
    as_json: Json = False,
    *,
    reading: dict[str, str],
) -> None:
    """Score a model on every prefix of every session in a later log."""
    for written in filter(None, (ranks, cases)):
        check_table_path(written, inputs=[model, log, recommendations])
    if ranks is not None and ranks == cases:
        raise NextItemError(f"--ranks and --cases both name {ranks}. Give each a file of its own.")
    with limit_threads(threads):
        trained = nextitem.load(model)
        later = read_log(log, reading, trained.layout)
        result = nextitem.evaluate(
            trained, later, exclude_seen=exclude_seen, later_history=later_history, depth=depth, progress=True
        )
        other = None if recommendations is None else nextitem.evaluate_table(recommendations, result)
    if cases is not None:
        tell([f"Wrote {nextitem.write_cases(result, cases):,} cases to {cases}."])
    if ranks is not None:
        write_table((other.table if other else result).ranks.to_table().to_reader(), ranks)
    tell([*result.warnings, *(other.table.warnings if other else [])])
    show(other or result, as_json)


@app.command()
@with_reading_options
def recommend(
    model: ModelArgument,
    items: Annotated[list[str] | None, typer.Argument(metavar="[ITEM]...", help="The session, oldest first.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Whose session it is.")] = None,
    event_types: Annotated[str | None, typer.Option(metavar="A,B,...", help="One for each item: view,cart.")] = None,
    times: Annotated[str | None, typer.Option(metavar="A,B,...", help="One for each item: ISO or epochs.")] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many items.")] = 20,
    exclude_seen: ExcludeSeen = False,
    allow: Allow = None,
    exclude: Exclude = None,
    where: Where = None,
    cap: Caps = None,
    boost: Boosts = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each item was chosen.")] = False,
    sessions: Annotated[str | None, typer.Option(metavar="LOG", help="Recommend after each of its sessions.")] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="The CSV or Parquet file for --sessions.")] = None,
    ray: Ray = None,
    threads: Threads = None,
    as_json: Json = False,
    *,
    reading: dict[str, str],
) -> None:
    """Recommend for one session, or for a file of them."""
    if (sessions is None) != (out is None):
        raise NextItemError("--sessions LOG and --out FILE go together. Give both, or list one session's items.")
    if ray is not None:
        if sessions is None:
            raise NextItemError("--ray is for a file of sessions. Give --sessions LOG --out FILE, or leave --ray out.")
        from nextitem.workflow.cluster import check_cluster

        check_cluster(ray)
    rules = parse_rules(allow, exclude, where, cap, boost)
    with limit_threads(threads), uncollected() if sessions is None else nullcontext():
        trained = nextitem.load(model)
        if "catalogue" in reading:
            from nextitem.workflow.restocking import restock

            trained = restock(trained, reading.pop("catalogue"))
        if sessions is None or out is None:
            types, moments = (None if text is None else text.split(",") for text in (event_types, times))
            best = trained.recommend(
                items or [], k, user, exclude_seen, event_types=types, times=moments, explain=explain, **rules
            )
            show(best, as_json)
            return
        if explain:
            raise NextItemError("--explain works on one session. List its items in place of --sessions.")
        if items or (user, event_types, times) != (None, None, None):
            raise NextItemError("With --sessions, events and users come from that log. Leave them off the command.")
        check_table_path(out, inputs=[model, sessions])
        log = read_log(sessions, reading, trained.layout)
        written = nextitem.write_recommendations(
            trained, log, out, k, exclude_seen=exclude_seen, threads=threads, ray=ray, **rules
        )
        show(written, as_json)


@app.command()
def models(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Explain this model's settings.")] = None,
    as_json: Json = False,
) -> None:
    """List the models with their settings."""
    show(nextitem.models(*([name] if name else [])), as_json)
