"""Options and output that several commands share."""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from nextitem.core.errors import NextItemError
from nextitem.data.options import ReadOptions

LogArgument = Annotated[str, typer.Argument(metavar="LOG", help="The event log.")]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A file that train wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ExcludeSeen = Annotated[bool, typer.Option("--exclude-seen", help="Never recommend an item of the session.")]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="The most cores to keep busy. Default: all.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="Where networks train: auto, cpu or cuda.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of the model; see `nextitem models`.")
]


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a flag for each field of ReadOptions. Those that were used arrive as its `reading` argument."""
    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "reading"]
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                str | None, typer.Option(metavar="VALUE", help=_help(field.description, field.default))
            ],
        )
        for name, field in ReadOptions.model_fields.items()
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        reading = {flag.name: value for flag in flags if (value := arguments.pop(flag.name)) is not None}
        command(**arguments, reading=reading)

    run.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + flags}
    return run


def _help(description: str | None, default: object) -> str:
    return f"{description}" if default is None else f"{description} Default: {default}."


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    settings = {}
    for assignment in assignments or []:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise NextItemError(f"--set takes KEY=VALUE, such as --set epochs=5, and {assignment!r} has no '='.")
        settings[name.strip()] = value.strip()
    return settings


def read_log(source: str, reading: dict[str, str], like: dict[str, Any] | None = None) -> Any:
    """Reads a log, and passes on what the reader has to say."""
    from nextitem.data.reading import read

    log = read(source, like=like, **reading)
    tell(log.messages)
    return log


def show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict()) if as_json else repr(result))


def tell(messages: Iterable[str]) -> None:
    for message in messages:
        print(message, file=sys.stderr)
