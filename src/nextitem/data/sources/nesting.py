"""From nested records, and from rows that list several items, to one flat row an event."""

import re
from collections.abc import Iterable
from dataclasses import replace

from nextitem.data import names
from nextitem.data.options import ReadOptions
from nextitem.data.sources.table import Table
from nextitem.data.sql import identifier, literal

_ROW_NUMBER = "session (row number)"


def flattened(table: Table) -> Table:
    """Each field of a record becomes a column with a dotted name."""
    while any(_is_record(type_) for type_ in table.types.values()):
        relation = table.work.connection.sql(table.query)
        selected: dict[str, str] = {}
        for name, type_ in zip(relation.columns, relation.types, strict=True):
            if type_.id == "struct":
                selected |= {f"{name}.{key}": f"{identifier(name)}.{identifier(key)}" for key, _ in type_.children}
            else:
                selected[name] = identifier(name)
        table = _selecting(table, selected)
    return table


def one_event_a_row(table: Table, options: ReadOptions) -> Table:
    table = _with_order_lines(_with_parameters(table))
    for _ in range(2):  # a session lists its events, and an event may list its products
        lists = _item_lists(table, options)
        if not lists:
            break
        # An empty list leaves a row without an item, which is counted.
        unnested = {name: f"unnest(if(len({sql}) > 0, {sql}, [NULL]))" for name, sql in lists.items()}
        events = _replacing(table, unnested)
        if _row_is_a_session([name for name in table.types if name not in lists], list(events.types), options):
            events = _replacing(_replacing(table, {_ROW_NUMBER: "row_number() OVER ()"}), unnested)
        table = events
        if not any(type_.endswith("]") for type_ in table.types.values()):
            break
    return table


def _row_is_a_session(outer: list[str], columns: list[str], options: ReadOptions) -> bool:
    """Whether only the row says what a session is. With a person and a time, it is one event on several items."""

    def roles(among: list[str]) -> set[str]:
        stated = {role for role in names.USUAL if names.spelled(getattr(options, f"{role}_col") or "", among)}
        return stated | names.roles_among(among)

    people = {"user", "visitor"}
    is_event = "time" in roles(outer) and people & roles(outer)
    lists_people = people & roles([name for name in columns if name not in outer])
    return not (is_event or lists_people or "session" in roles(columns))


def _item_lists(table: Table, options: ReadOptions) -> dict[str, str]:
    """The SQL of the list that holds the items, and of the lists of times and types that run beside it."""
    lists = {name: type_ for name, type_ in table.types.items() if type_.endswith("]")}
    stated = names.spelled(options.item_col, table.types) if options.item_col else None
    usual = names.matches(table.types, names.USUAL["item"])
    item = stated or (usual[0][0] if usual else None)
    records = [name for name, type_ in lists.items() if type_.startswith("STRUCT")]
    if item is None or item in records or (options.item_col and not stated):
        for name in sorted(records, key=lambda name: name != item):
            fields = flattened(_selecting(table, {name: f"{identifier(name)}[1]"})).types
            if names.matches(fields, names.USUAL["item"]) or names.spelled(options.item_col or "", fields):
                return {name: identifier(name)}
    if item in lists:
        return {name: identifier(name) for name in (item, *_beside(lists))}
    is_list = item and (names.matches([item], names.ITEM_LIST) or (stated and options.rows == "sessions"))
    if item and is_list and table.types[item] == "VARCHAR":
        written = "".join(table.sample([item])[item])
        separator = next((sign for sign in ",;|\t" if sign in written), " ")
        plurals = [name for name in _beside(table.types) if re.search("[^t]s$|list$", names.key(name))]
        return {name: _split(table.text(name), separator) for name in (item, *plurals)}
    return {}


def _beside(columns: Iterable[str]) -> list[str]:
    """Those that, like `timestamps` or `event_type_list`, are named for a role."""
    singular = {name: names.key(name).removesuffix("list") for name in columns}
    return [name for name, key in singular.items() if names.roles_among([key, key.removesuffix("s")])]


def _split(text: str, separator: str) -> str:
    bare = f"trim({text}, {literal(' []{}' + separator)})"
    quotes = literal(" '\"\r\n")
    parts = f"list_transform(string_split({bare}, {literal(separator)}), lambda part: trim(part, {quotes}))"
    return f"list_filter({parts}, lambda part: part <> '')"


def _with_order_lines(table: Table) -> Table:
    """Segment names the product of a view in one field, and lists those of an order in another."""
    single, listed = "properties.product_id", "properties.products"
    if single not in table.types or not re.match(r"STRUCT\(.*\bproduct_id .*\]$", table.types.get(listed, "")):
        return table
    lines = f"list_transform({identifier(listed)}, lambda line: line.product_id::VARCHAR)"
    return _replacing(table, {single: f"unnest(if(len({lines}) > 0, {lines}, [{table.text(single)}]))"})


def _with_parameters(table: Table) -> Table:
    """Google Analytics 4 keeps the session id in a list of keys and values."""
    type_ = table.types.get("event_params", "")
    if not (type_.endswith("]") and "int_value" in type_):
        return table
    session = "list_filter(event_params, lambda entry: entry.key = 'ga_session_id')[1].value.int_value"
    return _replacing(table, {"event_params.ga_session_id": session})


def _is_record(type_: str) -> bool:
    return type_.startswith("STRUCT") and not type_.endswith("]")


def _replacing(table: Table, changed: dict[str, str]) -> Table:
    return flattened(_selecting(table, {name: identifier(name) for name in table.types} | changed))


def _selecting(table: Table, selected: dict[str, str]) -> Table:
    columns = ", ".join(f"{sql} AS {identifier(name)}" for name, sql in selected.items())
    query = f"SELECT {columns} FROM ({table.query})"
    return replace(table, query=query, types=Table.of(table.work, query).types)
