"""Business rules as flags. Their meaning is checked in one place, by the library."""

import json
from typing import Annotated, Any

import typer

from nextitem.core.errors import NextItemError
from nextitem.data.options import ReadOptions

Allow = Annotated[list[str] | None, typer.Option(metavar="A,B,...", help="List only these items.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="A,B,...", help="Never list these items.")]
Where = Annotated[str | None, typer.Option(metavar="JSON", help='Conditions on the catalogue: {"price": {"max": 50}}.')]
Caps = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN=N", help="At most N items that share a value: category=2.")
]
Boosts = Annotated[
    list[str] | None, typer.Option(metavar="JSON", help='Move items up: {"factor": 2, "where": {"brand": "acme"}}.')
]


def parse_rules(
    allow: list[str] | None,
    exclude: list[str] | None,
    where: str | None,
    cap: list[str] | None,
    boost: list[str] | None,
) -> dict[str, Any]:
    boosts = [_json("--boost", text) for text in boost or []]
    return {
        "allow": _ids(allow),
        "exclude": _ids(exclude),
        "where": None if where is None else _json("--where", where),
        "cap": {name.strip(): most for name, _, most in (text.partition("=") for text in cap or [])},
        "boost": [each for given in boosts for each in (given if isinstance(given, list) else [given])],
    }


def _ids(lists: list[str] | None) -> list[str] | None:
    """They are spelled as for --ignore-items, so an id with a comma goes in double quotes."""
    return None if lists is None else sorted(ReadOptions(ignore_items="\n".join(lists)).ignored)


def _json(flag: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise NextItemError(
            f"{flag} takes JSON, and this is not: {error}. Put it in single quotes, and its names in double ones."
        ) from None
