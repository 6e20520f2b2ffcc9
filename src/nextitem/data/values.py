"""A catalogue's text as JSON values: numbers and truth values where it holds those, so that rules can compare."""

import math
import re
import unicodedata
from typing import Any

ALWAYS_TEXT = re.compile(r"(?i:^(title|category|brand)$|(^|[\W_])(id|code|sku|ean|upc|isbn)$)|[a-z](Id|ID|Code)$")
_TRUTH = {"true": True, "false": False, "yes": True, "no": False}
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14}|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?([eE][-+]?\d+)?")
_DIGITS = re.compile(r"[-+\d.,eE]+")
_DECIMAL_COMMA = re.compile(r"(,(\d{1,2}|\d{4,})|\.\d{3},\d+|^-?(0|\d{4,}),\d+)$")
_SWAP_SIGNS = str.maketrans(",.", ".,")


def typed(columns: dict[str, list[str]]) -> dict[str, list[Any]]:
    """A price is always a number, or None. Any other column is converted only if all of it can be."""
    distinct = {name: list(dict.fromkeys(texts)) for name, texts in columns.items()}
    values: dict[str, list[Any]] = {
        name: [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]
        for name, texts in distinct.items()
    }
    digits = {name: _digits(name, texts) for name, texts in values.items() if not ALWAYS_TEXT.search(name)}
    digits = {name: texts for name, texts in digits.items() if name == "price" or all(map(_DIGITS.fullmatch, texts))}
    # Whether 1,250 is one and a quarter shows in the rest of its column, or else in the other columns.
    commas = {name: _decimal_commas(texts) for name, texts in digits.items()}
    for name, texts in values.items():
        if name in digits:
            numbers = _numbers(digits[name], (commas[name] or sum(commas.values())) > 0)
            values[name] = numbers if name == "price" or None not in numbers else texts
        elif not ALWAYS_TEXT.search(name) and all(text.lower() in _TRUTH for text in texts):
            values[name] = [_TRUTH[text.lower()] for text in texts]
    lookups = {name: dict(zip(distinct[name], values[name], strict=True)) for name in columns}
    return {name: [lookups[name][text] for text in texts] for name, texts in columns.items()}


def _digits(name: str, texts: list[str]) -> list[str]:
    """Without spaces between thousands, and a price without its currency."""
    bare = (unicodedata.normalize("NFKC", text).replace("−", "-") for text in texts)
    unwanted = re.compile(r"(?<=\d)[ '’](?=\d{3})" + (r"|^[^\d#-]+|\D+$" if name == "price" else ""))
    return [unwanted.sub("", text) for text in bare]


def _decimal_commas(texts: list[str]) -> int:
    """How many more of these numbers surely have a decimal comma than surely have a point."""
    return sum(bool(_DECIMAL_COMMA.search(text)) - bool(_DECIMAL_COMMA.search(_swapped(text))) for text in texts)


def _swapped(text: str) -> str:
    return text.translate(_SWAP_SIGNS)


def _numbers(texts: list[str], decimal_comma: bool) -> list[float | None]:
    bare = map(_swapped, texts) if decimal_comma else texts
    numbers = [float(text.replace(",", "")) if _NUMBER.fullmatch(text) else math.nan for text in bare]
    return [None if not math.isfinite(n) else int(n) if n.is_integer() and abs(n) < 2**53 else n for n in numbers]
