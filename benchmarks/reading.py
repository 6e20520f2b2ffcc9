"""Times reading a log into sorted sessions: a large CSV beside pandas, and every other format at a smaller size.

    python benchmarks/reading.py [--rows 10000000] [--other-rows 1000000] [--folder DIR]

Each reader runs in a process of its own, and its time includes its imports. A `--folder` keeps the generated files.
"""

import argparse
import gzip
import json
import os
import platform
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

RESULTS = Path(__file__).parent / "results" / "reading.json"
COLUMNS = ["session_id", "user_id", "item_id", "timestamp", "event_type"]
EVENTS_A_SESSION = 5.2
ISO = "strftime(timestamp, '%Y-%m-%dT%H:%M:%S.%gZ')"
# By file name: the query on the simulated log, and the options of DuckDB's COPY.
WRITTEN_BY_DUCKDB = {
    "log.csv": (f"SELECT * REPLACE ({ISO} AS timestamp) FROM log", ""),
    "epochs.tsv": ("SELECT * REPLACE (epoch_ms(timestamp) AS timestamp) FROM log", "(DELIMITER '\t')"),
    "offsets.csv": ("SELECT * REPLACE (strftime(timestamp, '%Y-%m-%dT%H:%M:%S+01:00') AS timestamp) FROM log", ""),
    "day-first.csv": ("SELECT * REPLACE (strftime(timestamp, '%d.%m.%Y %H:%M:%S') AS timestamp) FROM log", ""),
    "am-pm.csv": ("SELECT * REPLACE (strftime(timestamp, '%-m/%-d/%Y %-I:%M:%S %p') AS timestamp) FROM log", ""),
    "users-shuffled.csv": (
        f"SELECT session_id AS user_id, item_id, {ISO} AS timestamp FROM log ORDER BY hash(log.timestamp)",
        "",
    ),
    "wide.csv": (
        f"SELECT * REPLACE (md5(session_id)::UUID AS session_id, {ISO} AS timestamp) FROM log_with_attributes",
        "",
    ),
    "log.parquet": ("FROM log", ""),
    "flat.jsonl": (f"SELECT * REPLACE ({ISO} AS timestamp) FROM log", ""),
    "nested.jsonl": (
        "SELECT session_id, list({'item_id': item_id, 'ts': epoch_ms(timestamp), 'type': event_type} "
        "ORDER BY timestamp) AS events FROM log GROUP BY ALL",
        "",
    ),
    "lists.txt": (
        "SELECT string_agg(item_id, ' ' ORDER BY timestamp) FROM log GROUP BY session_id",
        "(FORMAT csv, HEADER false)",
    ),
}
OTHER_FORMATS = [*WRITTEN_BY_DUCKDB, "log.csv.gz", "utf-16.csv", "log.sqlite", "log.duckdb", "log.xlsx"]


def with_nextitem(path):
    import nextitem

    log = nextitem.read(path)
    return log.sessions.offsets, log.sessions.items


def with_pandas(path):
    """pandas as its manual advises: ids as text, one stated time format, and no loop or group-by."""
    import pandas as pd

    frame = pd.read_csv(path, dtype={"session_id": str, "user_id": str, "item_id": str, "event_type": "category"})
    return sessions_of(frame, pd.to_datetime(frame.pop("timestamp"), format="ISO8601").array.asi8)


def with_pandas_on_arrow(path):
    """pandas at its fastest: Arrow parses the file, times included, on all cores."""
    import pandas as pd

    frame = pd.read_csv(path, engine="pyarrow", dtype_backend="pyarrow")
    return sessions_of(frame, frame.pop("timestamp").astype("int64[pyarrow]").to_numpy())


def sessions_of(frame, times):
    import numpy as np
    import pandas as pd

    if (np.diff(times) < 0).any():
        by_time = times.argsort(kind="stable")
        frame, times = frame.take(by_time), times[by_time]
    sessions, session_ids = pd.factorize(frame["session_id"])
    order = sessions.argsort(kind="stable")
    offsets = np.append(0, np.bincount(sessions).cumsum())
    codes, item_ids = pd.factorize(frame["item_id"])
    items, first_seen = pd.factorize(codes[order])
    users = pd.factorize(frame["user_id"].take(order[offsets[:-1]]))
    types = pd.factorize(frame["event_type"])[0][order]
    return offsets, items, times[order], users, types, session_ids.to_numpy(), item_ids[first_seen]


READERS = {"nextitem": with_nextitem, "pandas": with_pandas, "pandas on arrow": with_pandas_on_arrow}


def measure(reader, path):
    start = time.perf_counter()
    offsets, items, *_ = READERS[reader](path)
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    # Unlike ru_maxrss, this does not start from the parent's peak.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return {
        "events": len(items),
        "sessions": len(offsets) - 1,
        "checksum": zlib.crc32(offsets.astype("int64").tobytes() + items.astype("int32").tobytes()),
        "seconds": round(seconds, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_mb": int(peak.split()[1]) * 1024 // 10**6,
    }


def timed(reader, path):
    command = [sys.executable, __file__, "--measure", reader, path]
    figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(f"{reader:16}{path.name:20}{figures}", flush=True)
    return figures


def generate(folder, rows, names):
    import duckdb

    from nextitem import simulate

    if (folder / names[-1]).exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    log = simulate(int(rows / EVENTS_A_SESSION * 1.02), items=50_000).slice(0, rows)
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("simulated", log)
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        connection.execute(
            "CREATE VIEW log_with_attributes AS SELECT * REPLACE (make_timestamp(epoch_us(timestamp)) AS timestamp) "
            f"FROM simulated; CREATE VIEW log AS SELECT {', '.join(COLUMNS)} FROM log_with_attributes"
        )
        for name in names:
            write(connection, folder / name)


def write(connection, path):
    plain = path.with_name("log.csv")
    if path.name in WRITTEN_BY_DUCKDB:
        query, options = WRITTEN_BY_DUCKDB[path.name]
        connection.execute(f"COPY ({query}) TO '{path}' {options}")
    elif path.suffix == ".gz":
        with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=1) as sink:
            shutil.copyfileobj(source, sink)
    elif path.name == "utf-16.csv":
        path.write_text(plain.read_text(), "utf-16", newline="\r\n")
    elif path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"CREATE TABLE log ({', '.join(COLUMNS)})")
            rows = connection.execute(WRITTEN_BY_DUCKDB["log.csv"][0]).fetchall()
            database.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?)", rows)
    elif path.suffix == ".duckdb":
        connection.execute(f"ATTACH '{path}' AS other; CREATE TABLE other.log AS FROM log; DETACH other")
    else:
        connection.sql("FROM log LIMIT (SELECT count(*) // 10 FROM log)").pl().write_excel(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--other-rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2, help="of the large CSV, of which the fastest counts")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        large, small = folder / str(arguments.rows), folder / str(arguments.other_rows)
        generate(small, arguments.other_rows, OTHER_FORMATS)
        generate(large, arguments.rows, ["log.csv"])
        runs = [{reader: timed(reader, large / "log.csv") for reader in READERS} for _ in range(arguments.repeats)]
        best = {reader: min((run[reader] for run in runs), key=lambda run: run["seconds"]) for reader in READERS}
        if len({run["checksum"] for run in best.values()}) > 1:
            raise SystemExit("nextitem and pandas gave different sessions.")
        results = {
            "machine": {"cores": len(os.sched_getaffinity(0)), "processor": platform.machine()},
            "versions": {name: version(name) for name in ("duckdb", "pandas", "pyarrow")},
            "csv": best,
            "formats": {name: timed("nextitem", small / name) for name in OTHER_FORMATS},
        }
    arguments.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
