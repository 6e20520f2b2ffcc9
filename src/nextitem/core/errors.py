"""The one exception for mistakes that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class NextItemError(ValueError):
    """Bad input or settings. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> NextItemError:
    """The error for a name that is not among `valid`, pointing to the nearest one."""
    by_lower_case = {option.lower(): option for option in valid}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return NextItemError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(by_lower_case.values()) or 'none'}.")
