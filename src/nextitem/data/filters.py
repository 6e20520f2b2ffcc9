"""The row filter. Model files store it, so its text is never run: DuckDB only parses it, and SQL is written anew from
the few kinds of node that compare a row's own values."""

import json
import re
from typing import Any, Literal, NamedTuple

from nextitem.core.errors import NextItemError, unknown_name
from nextitem.data import names
from nextitem.data.sources.table import Table
from nextitem.data.sql import as_number, identifier, literal

_MAX_LENGTH = 20_000
_MAX_DEPTH = 50
_Kind = Literal["column", "text", "number", "truth"]
_COMPARISONS = {
    "COMPARE_EQUAL": "{} = {}",
    "COMPARE_NOTEQUAL": "{} <> {}",
    "COMPARE_LESSTHAN": "{} < {}",
    "COMPARE_GREATERTHAN": "{} > {}",
    "COMPARE_LESSTHANOREQUALTO": "{} <= {}",
    "COMPARE_GREATERTHANOREQUALTO": "{} >= {}",
    "COMPARE_BETWEEN": "{} BETWEEN {} AND {}",
}
# By name and number of arguments: the SQL, what it takes and what it gives.
_FUNCTIONS: dict[tuple[str, int], tuple[str, _Kind, _Kind]] = {
    **{(sign, 2): (f"{{}} {sign} {{}}", "number", "number") for sign in "+-*/%"},
    **{(sign, 2): (f"{{}} {sign} {{}}", "text", "truth") for sign in ("~~", "!~~", "~~*", "!~~*")},  # LIKE and ILIKE
    **{(name, 2): (f"{name}({{}}, {{}})", "text", "truth") for name in ("contains", "starts_with", "ends_with")},
    **{(name, 1): (f"{name}({{}})", "text", "text") for name in ("lower", "upper")},
    ("-", 1): ("- {}", "number", "number"),
    ("abs", 1): ("abs({})", "number", "number"),
    ("length", 1): ("length({})", "text", "number"),
    ("OPERATOR_NOT", 1): ("NOT {}", "truth", "truth"),
    ("OPERATOR_IS_NULL", 1): ("{} IS NULL", "text", "truth"),
    ("OPERATOR_IS_NOT_NULL", 1): ("{} IS NOT NULL", "text", "truth"),
}


class MissingColumnError(NextItemError):
    """The filter is sound, but for another layout."""


class _Value(NamedTuple):
    sql: str
    kind: _Kind

    def to(self, kind: _Kind) -> str:
        if kind == self.kind:
            return f"({self.sql})"
        text = f"({self.sql})::VARCHAR"
        return as_number(text) if kind == "number" else f"try_cast({text} AS BOOLEAN)" if kind == "truth" else text


def condition(table: Table, expression: str) -> str:
    """SQL that is true for the rows to keep. Beside a number, a column counts as a number; otherwise it is text."""
    if len(expression) > _MAX_LENGTH or "\0" in expression:
        raise _refusal(expression, f"it is longer than {_MAX_LENGTH:,} characters, or is not text")
    statement = literal(f"SELECT 1 WHERE {expression}")
    try:
        parsed = json.loads(table.work.rows(f"SELECT json_serialize_sql({statement}, skip_empty := true)")[0][0])
    except RecursionError:
        raise _refusal(expression, "it is nested too deeply") from None
    if parsed["error"]:
        raise _refusal(expression, parsed["error_message"].splitlines()[0])
    query = parsed["statements"][0]["node"]
    extras = ("modifiers", "group_expressions", "having", "qualify", "sample")
    if len(parsed["statements"]) > 1 or not query.get("where_clause") or any(map(query.get, extras)):
        raise _refusal(expression, "it is more than a condition")
    return _Translator(table, expression).value(query["where_clause"], 0).to("truth")


def example(column: str, test: str) -> str:
    """A filter on this column, for a message."""
    return f"{column if column.isidentifier() else identifier(column)} {test}"


class _Translator(NamedTuple):
    table: Table
    expression: str

    def value(self, node: dict[str, Any], depth: int) -> _Value:
        if depth > _MAX_DEPTH:
            raise _refusal(self.expression, "it is nested too deeply")
        type_ = node["type"]
        if type_ == "COLUMN_REF":
            return self._column(".".join(node["column_names"]))
        if type_ == "VALUE_CONSTANT":
            return self._constant(node["literal"]["kind"], node["literal"].get("text") or "")
        children = [node[side] for side in ("left", "right", "input", "lower", "upper") if side in node]
        children += node.get("children", []) + [argument["expression"] for argument in node.get("arguments", [])]
        values = [self.value(child, depth + 1) for child in children]
        name = node.get("function_name", type_)
        if type_ in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
            joiner = type_.removeprefix("CONJUNCTION_")
            return _Value(f" {joiner} ".join(value.to("truth") for value in values), "truth")
        if type_ in _COMPARISONS:
            return _Value(_COMPARISONS[type_].format(*_alike(values)), "truth")
        if type_ in ("COMPARE_IN", "COMPARE_NOT_IN"):
            first, *rest = _alike(values)
            return _Value(f"{first} {'IN' if type_ == 'COMPARE_IN' else 'NOT IN'} ({', '.join(rest)})", "truth")
        if (name, len(values)) in _FUNCTIONS:
            template, takes, gives = _FUNCTIONS[name, len(values)]
            return _Value(template.format(*(value.to(takes) for value in values)), gives)
        raise _refusal(self.expression, f"{name.lower()} is not allowed in it")

    def _column(self, name: str) -> _Value:
        if (column := names.spelled(name, self.table.types)) is None:
            problem = unknown_name("column", name, self.table.types)
            raise MissingColumnError(f"In the filter: {problem} Text goes in single quotes.")
        return _Value(f"nullif(trim({self.table.text(column)}), '')", "column")

    def _constant(self, kind: str, text: str) -> _Value:
        if kind in ("INTEGER", "NUMERIC") and re.fullmatch(r"-?[\d.]+([eE][-+]?\d+)?", text):
            return _Value(text, "number")
        if kind == "BOOLEAN":
            return _Value("true" if text == "true" else "false", "truth")
        if kind == "STRING":
            return _Value(literal(text), "text")
        raise _refusal(self.expression, "its constants must be text, numbers, true or false (test with IS NULL)")


def _alike(values: list[_Value]) -> list[str]:
    kinds = {value.kind for value in values}
    if kinds == {"column"}:
        # Two columns compare as numbers in the rows where both are numbers. Lists compare by their first difference.
        both = " + ".join(value.to("number") for value in values)
        return [
            f"(CASE WHEN {both} IS NOT NULL THEN (({value.to('number')}), '') "
            f"WHEN {value.sql} IS NOT NULL THEN (0, {value.sql}) END)"
            for value in values
        ]
    kind: _Kind = "truth" if "truth" in kinds else "number" if "number" in kinds and "text" not in kinds else "text"
    return [value.to(kind) for value in values]


def _refusal(expression: str, reason: str) -> NextItemError:
    return NextItemError(
        f"Cannot use the filter {expression[:200]!r}: {reason}. Compare columns with values, "
        "as in \"quantity > 0 AND country IN ('France', 'Spain')\"."
    )
