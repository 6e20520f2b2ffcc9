"""Options and output that several commands share."""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from nextitem.core.errors import NextItemError
from nextitem.core.settings import Settings
from nextitem.data.options import ReadOptions

LogArgument = Annotated[str, typer.Argument(metavar="LOG", help="The event log.")]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A file that train wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ExcludeSeen = Annotated[bool, typer.Option("--exclude-seen", help="Never recommend an item of the session.")]
Target = Annotated[str | None, typer.Option(metavar="TYPE", help="Predict events of this type, such as purchase.")]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="The most cores to keep busy. Default: all.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="Where networks train: auto, cpu or cuda.")]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on Ray: local, auto or HOST:PORT. --threads is per task.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of the model; see `nextitem models`.")
]


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    return with_flags(command, ReadOptions, "reading")


def with_flags(
    command: Callable[..., None], settings: type[Settings], argument: str, variables: str | None = None
) -> Callable[..., None]:
    """Gives a command a flag for each field of `settings`. Those that were used arrive as its `argument`.

    With a prefix as `variables`, each can also be set in the environment.
    """
    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != argument]
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_flag(name, field, variables))
        for name, field in settings.model_fields.items()
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        used = {flag.name: value for flag in flags if (value := arguments.pop(flag.name)) is not None}
        command(**arguments, **{argument: used})

    run.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + flags}
    return run


def _flag(name: str, field: FieldInfo, variables: str | None) -> Any:
    variable = variables and variables + name.upper()
    if field.annotation is bool:
        return Annotated[
            bool | None, typer.Option(f"--{name.replace('_', '-')}", help=field.description, envvar=variable)
        ]
    text = field.description if field.default is None else f"{field.description} Default: {field.default}."
    return Annotated[str | None, typer.Option(metavar="VALUE", help=text, envvar=variable)]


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
