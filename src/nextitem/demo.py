"""The whole job on a simulated shop."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

from nextitem.core.errors import NextItemError
from nextitem.core.tables import write_table
from nextitem.data.reading import read
from nextitem.data.simulator import simulate
from nextitem.workflow.applying import evaluate
from nextitem.workflow.training import train

_FILES = ("clicks.csv", "next_week.csv", "shop.nxt")
_WEEK = np.timedelta64(7, "D")


def run_demo(out: str | None = None) -> Iterator[str]:
    """Yields the story a paragraph at a time. With `out`, the two logs and the model are kept in that folder."""
    paths = None if out is None else _free_paths(Path(out))
    events = simulate(sessions=8_000, items=600)
    times = events["timestamp"].to_numpy()
    is_recent = pa.array(times > times.max() - _WEEK)
    past, next_week = events.filter(compute.invert(is_recent)), events.filter(is_recent)
    yield f"A simulated shop with {len(events):,} events. Training on all but its last week."

    model = train(past, "attention", epochs=6)
    yield repr(model.training)
    later = read(next_week)
    yield f"The last week, which the model has never seen:\n{evaluate(model, later)!r}"

    sessions = later.sessions_in(model.ids)
    for session in np.flatnonzero(sessions.lengths == 3)[:3]:
        items = [item for item in sessions.take(np.array([session])).items.tolist() if item >= 0]
        viewed = " > ".join(f"{model.catalogue.title(item)}" for item in items)
        yield f"After {viewed}:\n{model.recommend(model.ids.items.decode(np.array(items)), k=5)!r}"

    if paths is not None:
        write_table(past.to_reader(), paths[0])
        write_table(next_week.to_reader(), paths[1])
        model.save(paths[2])
        yield f"Kept {', '.join(map(str, paths))}."


def _free_paths(folder: Path) -> list[Path]:
    paths = [folder / name for name in _FILES]
    if taken := [str(path) for path in paths if path.exists()]:
        raise NextItemError(f"The demo would overwrite {', '.join(taken)}. Choose another folder for --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NextItemError(f"Cannot create the folder {folder}: {error.strerror}. Choose another.") from error
    return paths
