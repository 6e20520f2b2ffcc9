"""The cases of an evaluation as a table, for another system to answer."""

import json
import os
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nextitem.core.ragged import spans
from nextitem.core.tables import check_table_path, write_table
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.result import CaseRanks, Evaluation

_WRITTEN_EVENTS = 200  # of a prefix; all of a bot's would take space with the square of its length
_BATCH_CASES = 20_000


def case_ids(scored: CaseRanks) -> list[str]:
    """`SESSION#POSITION`, after `USER#` where several users have a session of one name."""
    log, prefixes = scored.log, scored.cases.prefixes
    sessions = log.session_ids.tolist()
    if len(set(sessions)) < len(sessions):
        users = [*log.ids.users.ids, ""]
        sessions = [f"{users[user]}#{name}" for user, name in zip(log.sessions.users.tolist(), sessions, strict=True)]
    positions = (prefixes.ends - prefixes.starts + 1).tolist()
    return [f"{sessions[row]}#{position}" for row, position in zip(prefixes.rows.tolist(), positions, strict=True)]


def write_cases(evaluation: Evaluation, path: str | os.PathLike[str]) -> int:
    """Writes a row for each case that `evaluate` scored, as CSV or Parquet, and counts them.

    `items` is what a system may see, oldest first: a list, which CSV holds as JSON. `target` is what came next.
    """
    check_table_path(path)
    scored, as_text = evaluation.ranks, os.fspath(path).lower().endswith(".csv")
    log, prefixes, sessions = scored.log, scored.cases.prefixes, scored.log.sessions
    ranked, users = scored.to_table(), sessions.users[prefixes.rows]
    facts = {"case_id": case_ids(scored), "session_id": ranked["session_id"], "position": ranked["position"]}
    facts["user_id"] = pa.array(log.ids.users.ids, pa.string()).take(pa.array(users, mask=users == UNKNOWN))
    if sessions.times is not None:
        facts["time"] = pa.array(sessions.times[prefixes.ends - 1], pa.timestamp("us", "UTC"))
    table = pa.table(facts | {"target": ranked["item_id"]})
    field = pa.field("items", pa.string() if as_text else pa.list_(pa.string()))
    place = table.num_columns - 1

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, len(prefixes), _BATCH_CASES):
            chosen = prefixes[start : start + _BATCH_CASES]
            offsets, positions = spans(np.maximum(chosen.starts, chosen.ends - _WRITTEN_EVENTS), chosen.ends)
            items = log.ids.items.decode(sessions.items[positions])
            lists: list[Any] = [items[first:last] for first, last in pairwise(offsets.tolist())]
            lists = [json.dumps(each, ensure_ascii=False) for each in lists] if as_text else lists
            yield from table.slice(start, len(chosen)).add_column(place, field, [lists]).to_batches()

    return write_table(pa.RecordBatchReader.from_batches(table.schema.insert(place, field), batches()), path)
