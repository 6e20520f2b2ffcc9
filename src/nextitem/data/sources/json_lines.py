"""JSON Lines, one JSON array of objects, or indented objects."""

import json
import re
from dataclasses import replace

import duckdb
from duckdb.sqltypes import DuckDBPyType

from nextitem.core.errors import NextItemError
from nextitem.data.sources.table import Malformed, Table, path_list
from nextitem.data.sources.text import MAX_JSON_BYTES, TextFile
from nextitem.data.sql import Workspace, identifier, literal

_MAX_NESTING = 50
_SAMPLE_LINES = 200_000


def is_json(file: TextFile) -> bool:
    return bool(re.match(r'\s*((//|#|```).*\s*)?(\[\s*)?\{\s*["}]|\s*\[\s*[\[{]', file.head))


def open_json(work: Workspace, files: list[TextFile]) -> Table:
    """DuckDB finds the structure, and then reads every value in it as text, so that long numbers keep their digits."""
    for file in files:
        _check_nesting(file)
    files = [_without_byte_order_mark(work, file) for file in files]
    start = files[0].head.lstrip()
    layout = "array" if start.startswith("[") else "unstructured" if start.startswith("{\n") else None
    source = f"{path_list([file.path for file in files])}, compression = 'uncompressed', hive_partitioning = false"
    source += f", maximum_object_size = {MAX_JSON_BYTES}, "
    source += f"format = '{layout}'" if layout else "format = 'newline_delimited', ignore_errors = true"
    try:
        detected = work.connection.sql(
            f"FROM read_json({source}, records = true, sample_size = {_SAMPLE_LINES}, maximum_depth = 6, "
            "map_inference_threshold = -1, field_appearance_threshold = 0)"
        )
    except duckdb.BinderException:
        raise NextItemError(
            f"{files[0].name} is neither one JSON object a line nor one array of objects. Save it as one of those."
        ) from None
    types = dict(zip(detected.columns, map(_with_text_values, detected.types), strict=True))
    columns = ", ".join(f"{literal(name)}: {literal(type_)}" for name, type_ in types.items())
    query = f"FROM read_json({source}, records = true, columns = {{{columns}}})"
    if layout:
        return Table.of(work, query)
    # A malformed line comes back as a row of nulls.
    has_values = " OR ".join(f"{identifier(name)} IS NOT NULL" for name in types)
    table = Table.of(work, f"{query} WHERE {has_values}")
    no_object = "json IS NULL OR NOT starts_with(json, '{') OR json = '{}'"
    lost = f"SELECT count(*) FROM read_ndjson_objects({source}) WHERE {no_object}"
    return replace(table, malformed=lambda: _malformed(files) if work.rows(lost)[0][0] else [])


def _with_text_values(type_: DuckDBPyType) -> str:
    if type_.id == "struct":
        fields = ", ".join(f"{identifier(name)} {_with_text_values(child)}" for name, child in type_.children)  # type: ignore[arg-type]
        return f"STRUCT({fields})"
    return f"{_with_text_values(type_.children[0][1])}[]" if type_.id == "list" else "VARCHAR"  # type: ignore[arg-type]


def _check_nesting(file: TextFile) -> None:
    depth = 0
    for bracket in re.findall(r"[][{}\n]", re.sub(r'"(?:[^"\\\n]|\\.)*+"?', "", file.head)):
        depth = 0 if bracket == "\n" else depth + (1 if bracket in "[{" else -1)
        if depth > _MAX_NESTING:
            raise NextItemError(f"{file.name} is nested over {_MAX_NESTING} levels deep. Check that it is a log.")


def _without_byte_order_mark(work: Workspace, file: TextFile) -> TextFile:
    with file.path.open("rb") as source:
        if source.read(3) != b"\xef\xbb\xbf":
            return file
        with (copy := work.new_file()).open("wb") as sink:
            sink.writelines(source)
    return file._replace(path=copy)


def _malformed(files: list[TextFile]) -> list[Malformed]:
    malformed = []
    for file in files:
        with file.path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip() and not line.startswith((b"//", b"#", b"```")) and (problem := _problem(line)):
                    malformed.append(Malformed(f"{file.name}, line {number:,}", problem))
    return malformed


def _problem(line: bytes) -> str | None:
    try:
        # DuckDB lets a comma before a closing bracket pass.
        value = json.loads(re.sub(rb",\s*([]}])", rb"\1", line))
    except ValueError, RecursionError:
        return "not valid JSON"
    return None if isinstance(value, dict) and value else "not an object with fields"
