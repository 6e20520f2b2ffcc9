"""The commands for a model in production."""

import json
from functools import partial
from typing import Annotated, Any

import typer

import nextitem
from nextitem.cli.common import Device, Json, ModelArgument, Threads, show, tell, with_flags, with_reading_options
from nextitem.cli.rules import Allow, Boosts, Caps, Exclude, Where, parse_rules
from nextitem.core.errors import NextItemError
from nextitem.core.files import check_writable
from nextitem.core.threads import limit_threads
from nextitem.server.options import ServeOptions

commands = typer.Typer()


@commands.command()
@partial(with_flags, settings=ServeOptions, argument="options", variables="NEXTITEM_")
def serve(model: ModelArgument, *, options: dict[str, Any]) -> None:
    """Answer over HTTP, and follow the model file as it changes.

    Each option can also be a variable, such as NEXTITEM_API_KEY or NEXTITEM_SESSION_STORE.
    """
    from nextitem.server.serving import serve

    serve(model, ServeOptions.parse(options))


@commands.command()
@with_reading_options
def update(
    model: ModelArgument,
    log: Annotated[
        str | None, typer.Argument(metavar="[NEW_LOG]", help="Newer events, or a server's --log-dir.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write here, and leave MODEL as it is.")] = None,
    keep: Annotated[
        str | None, typer.Option(metavar="TIME", help="Let older sessions go. Default: 180d, or the first log's span.")
    ] = None,
    expire_after: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Stop listing items idle for this long. Default: a third of that."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the model even if it does clearly worse.")] = False,
    time_budget: Annotated[str | None, typer.Option(metavar="TIME", help="Finish in about this time: 90s, 5m.")] = None,
    threads: Threads = None,
    device: Device = "auto",
    as_json: Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Learn newer events from a warm start. With only --catalogue, replace stock and prices."""
    if log is not None:
        periods: dict[str, Any] = {"keep": keep, "expire_after": expire_after, "time_budget": time_budget}
        result = nextitem.update(model, log, out=out, force=force, threads=threads, device=device, **periods, **reading)
        tell(result.warnings)
        show(result, as_json)
        return
    if "catalogue" not in reading:
        raise NextItemError("There is nothing to update from. Give a NEW_LOG, a --catalogue, or both.")
    from nextitem.workflow.versions import holding

    check_writable(out or model, inputs=[reading["catalogue"]])
    with holding(model) as current:
        (restocked := nextitem.restock(current, reading["catalogue"])).save(out or model)
    tell([f"Saved {out or model} with the new catalogue."])
    if as_json:
        print(json.dumps({"catalogue_columns": list(restocked.catalogue.columns)}))


@commands.command()
def rollback(model: ModelArgument, as_json: Json = False) -> None:
    """Put back the model from before the latest update."""
    restored = nextitem.rollback(model)
    tell([f"{model} is the previous model again."])
    show(restored.training, as_json)


@commands.command()
def forget(
    model: ModelArgument,
    users: Annotated[list[str], typer.Argument(metavar="USER...", help="The ids of the users.")],
    log_dir: Annotated[str | None, typer.Option(metavar="DIR", envvar="NEXTITEM_LOG_DIR", help="The server's.")] = None,
    session_store: Annotated[
        str | None, typer.Option(metavar="ADDRESS", envvar="NEXTITEM_SESSION_STORE", help="The server's.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Remove users from a model, its previous model, the session store and the logs."""
    show(nextitem.forget(model, users, log_dir=log_dir, session_store=session_store), as_json)


@commands.command()
def export(
    model: ModelArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write to.")],
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many similar items for each item.")] = 20,
    onnx: Annotated[bool, typer.Option("--onnx", help="Also write attention or gru4rec as ONNX.")] = False,
    allow: Allow = None,
    exclude: Exclude = None,
    where: Where = None,
    cap: Caps = None,
    boost: Boosts = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Write item vectors and similar items as Parquet, and a network as ONNX."""
    rules = parse_rules(allow, exclude, where, cap, boost)
    with limit_threads(threads):
        show(nextitem.export(nextitem.load(model), out, k, onnx=onnx, **rules), as_json)
