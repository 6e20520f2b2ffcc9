"""A catalogue column's text as JSON values: numbers and truth values where it holds those, so that rules can compare."""

import math
import re
import unicodedata
from typing import Any

_ALWAYS_TEXT = re.compile(r"(?i:^(title|category|brand)$|(^|[\W_])(id|code|sku|ean|upc|isbn)$)|[a-z](Id|ID|Code)$")
_TRUTH = {"true": True, "false": False, "yes": True, "no": False}
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14}|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"(,(\d{1,2}|\d{4,})|\.\d{3},\d+|^-?0,\d+)$")
_SWAP_SIGNS = str.maketrans(",.", ".,")


def typed(name: str, texts: list[str]) -> list[Any]:
    """A price is always a number, or None. Any other column is converted only if all of it can be."""
    distinct = list(dict.fromkeys(texts))
    values: list[Any] = [" ".join(unicodedata.normalize("NFC", text).split()) for text in distinct]
    if name == "price":
        values = _numbers([re.sub(r"^[^\d#−-]+|\D+$", "", value) for value in values])
    elif _ALWAYS_TEXT.search(name):
        pass
    elif all(value.lower() in _TRUTH for value in values):
        values = [_TRUTH[value.lower()] for value in values]
    elif None not in (numbers := _numbers(values)):
        values = numbers
    value_of = dict(zip(distinct, values, strict=True))
    return [value_of[text] for text in texts]


def _numbers(texts: list[str]) -> list[float | None]:
    """The column as a whole tells whether 1,250 is one and a quarter."""
    bare = [
        re.sub(r"(?<=\d)[ '](?=\d{3})", "", unicodedata.normalize("NFKC", text).replace("−", "-")) for text in texts
    ]
    if sum(bool(_DECIMAL_COMMA.search(text)) for text in bare) > sum(
        bool(re.search(r"\.\d\d?$", text)) for text in bare
    ):
        bare = [text.translate(_SWAP_SIGNS) for text in bare]
    numbers = [float(text.replace(",", "")) if _NUMBER.fullmatch(text) else math.nan for text in bare]
    return [None if not math.isfinite(n) else int(n) if n.is_integer() and abs(n) < 2**53 else n for n in numbers]
