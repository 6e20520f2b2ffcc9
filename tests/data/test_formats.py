"""The same log in every format and spelling gives the same sessions."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from itertools import groupby

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

import nextitem
from tests.data.views import items_of, times_of, users_of

ITEMS = ["007", "7", "NA", "1e3", "12345678901234567890", "café crème", 'a "b"', "x,y;z", "O'Neil", "größe-m"]
HEADERS = [
    ("session_id", "user_id", "item_id", "timestamp"),
    ("SessionId", "UserId", "ItemId", "Time"),
    ("Visit ID", "Customer ID", "Product ID", "Created At"),
    ("USER_SESSION", "USER", "SKU", "EVENT_TIME"),
    ("ga_session_id", "user_pseudo_id", "item_id", "event_timestamp"),
    ("domain_sessionid", "domain_userid", "ti_sku", "derived_tstamp"),
]
CLOCKS = [
    lambda time: int(time.timestamp()),
    lambda time: int(time.timestamp()) * 10**3,
    lambda time: int(time.timestamp()) * 10**6,
    lambda time: time.isoformat(),
    lambda time: time.astimezone(timezone(timedelta(hours=time.second % 9 - 4.5))).isoformat(),
    lambda time: f"{time:%Y-%m-%d %H:%M:%S} UTC",
    lambda time: f"{time:%d.%m.%Y %H:%M:%S}",
    lambda time: f"{time:%m/%d/%Y %I:%M:%S %p}",
]


def random_events(rng):
    """Session, user, item and time, oldest first. Sessions overlap, and no two events share a time."""
    start = datetime(2026, 3, 20, tzinfo=UTC)
    events = []
    for second in sorted(rng.sample(range(200_000), 60)):
        session = rng.randrange(12)
        user = f"u{session % 4}" if session % 5 else None
        events.append((f"s{session}", user, rng.choice(ITEMS), start + timedelta(seconds=second)))
    return events


def as_csv(path, header, rows, rng):
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=rng.choice(",;\t|"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    if rng.random() < 0.5:
        writer.writerows([["Product views, March"], []])
    writer.writerow(header)
    padding = rng.choice(["", " "])
    for row in rows:
        writer.writerow(f"{padding}{'' if cell is None else cell}{padding}" for cell in row)
        if rng.random() < 0.05:
            writer.writerow(rng.choice([[], [""] * len(row)]))
    path.write_bytes(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return path


def as_compressed(path, header, rows, rng):
    content = as_csv(path, header, rows, rng).read_bytes()
    path.write_bytes(rng.choice([gzip.compress, bz2.compress, lzma.compress, zstd])(content))
    return path


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def as_zip(path, header, rows, rng):
    content = as_csv(path, header, rows, rng).read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("log.csv", content)
    return path


def as_folder(path, header, rows, rng):
    path.mkdir()
    for part, (start, stop) in {2: (0, 20), 9: (20, 45), 10: (45, 60)}.items():
        as_csv(path / f"part-{part}.csv", header, rows[start:stop], rng)
    (path / "_SUCCESS").touch()
    return rng.choice([path, f"{path}/part-*.csv"])


def as_recbole(path, header, rows, rng):
    return as_csv(path, [f"{name}:token" for name in header], rows, rng)


def as_arrow(path, header, rows, rng):
    return pa.table(dict(zip(header, zip(*rows, strict=True), strict=True)))


def as_pandas(path, header, rows, rng):
    return pd.DataFrame(rows, columns=header)


def as_polars(path, header, rows, rng):
    return pl.from_arrow(as_arrow(path, header, rows, rng)).lazy()


def as_parquet(path, header, rows, rng):
    parquet.write_table(as_arrow(path, header, rows, rng), path)
    return path


def as_json(path, header, rows, rng):
    records = [dict(zip(header, row, strict=True)) for row in rows]
    path.write_text(rng.choice(["\n".join(map(json.dumps, records)), json.dumps(records, indent=2)]))
    return path


def as_nested_json(path, header, rows, rng):
    session = next(name for name in header if name in [names[0] for names in HEADERS])
    records = sorted((dict(zip(header, row, strict=True)) for row in rows), key=lambda record: record[session])
    sessions = groupby(records, key=lambda record: record.pop(session))
    path.write_text("\n".join(json.dumps({session: name, "events": list(events)}) for name, events in sessions))
    return path


def as_workbook(path, header, rows, rng):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write(0, 0, "Exported on Monday")
        sheet = book.add_worksheet("Log")
        for number, row in enumerate([["Product views"], [], header, *rows]):
            sheet.write_row(number, 0, row)
    return path


def as_sqlite(path, header, rows, rng):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE events ({', '.join(map(json.dumps, header))})")
        database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
    return path


def as_duckdb(path, header, rows, rng):
    with duckdb.connect(path) as database:
        database.from_arrow(as_arrow(path, header, rows, rng)).create("events")
    return path


WRITERS = [as_csv] * 6 + [as_compressed, as_zip, as_folder, as_recbole, as_arrow, as_pandas, as_polars, as_parquet]
WRITERS += [as_json, as_nested_json, as_workbook, as_sqlite, as_duckdb]


@pytest.mark.parametrize("seed", range(5 * len(WRITERS)), ids=lambda seed: WRITERS[seed % len(WRITERS)].__name__)
def test_every_format_and_spelling_gives_the_same_sessions(seed, tmp_path):
    rng = random.Random(seed)
    events = random_events(rng)
    clock, order = rng.choice(CLOCKS), rng.sample(range(4), 4)
    header, *rows = (
        [row[place] for place in order] for row in [rng.choice(HEADERS), *((*e[:3], clock(e[3])) for e in events)]
    )
    rows = rng.choice([rows, rows[::-1], rng.sample(rows, len(rows))])

    log = nextitem.read(WRITERS[seed % len(WRITERS)](tmp_path / "log", header, rows, rng))

    sessions = {name: [event for event in events if event[0] == name] for name, *_ in events}
    assert list(log.session_ids) == list(sessions)
    assert items_of(log) == [[event[2] for event in session] for session in sessions.values()]
    assert users_of(log) == [session[0][1] for session in sessions.values()]
    assert times_of(log) == [f"{event[3]:%Y-%m-%dT%H:%M:%S}" for session in sessions.values() for event in session]
    assert set(log.dropped) <= {"empty row"}


@pytest.mark.parametrize(
    "content",
    [
        "1 2 3\n4 5\n",
        "1,2,3\n4,5\n",
        "1\t2\t3\r\n4\t5\r\n",
        "[1, 2, 3]\n[4, 5]\n",
        '["1", "2", "3"]\n["4", "5"]\n',
        '{"items": [1, 2, 3]}\n{"items": [4, 5]}\n',
        'session_id,items\na,"1,2,3"\nb,"4,5"\n',
        "session_id,prev_items\na,\"['1' '2'\n '3']\"\nb,\"['4' '5']\"\n",
        'session_id,items\na,"{1,2,3}"\nb,"{4,5}"\n',
        "session_id:token\titem_id_list:token_seq\na\t1 2 3\nb\t4 5\n",
    ],
)
def test_one_session_a_line(read, content):
    assert items_of(read(content)) == [["1", "2", "3"], ["4", "5"]]


@pytest.mark.parametrize(
    "content",
    [
        '{"session_id": 1, "item_ids": [1, 2], "timestamps": [1700000001, 1700000000]}',
        'session_id,item_ids,timestamps\n1,"1,2","1700000001,1700000000"\n',
        json.dumps({"data": [{"session": 1, "item": 2}, {"session": 1, "item": 1}]}, indent=2),
    ],
)
def test_lists_side_by_side_or_in_a_wrapper(read, content):
    assert items_of(read(content)) == [["2", "1"]]


def test_python_lists():
    assert items_of(nextitem.read([["a", 1], ["b"]])) == [["a", "1"], ["b"]]
    assert items_of(nextitem.read([{"session": 1, "item": "a"}, {"session": 1, "item": "b"}])) == [["a", "b"]]


def test_lists_that_a_spreadsheet_padded(read):
    log = read("milk,eggs,rye bread,tea\ntea,milk,,\neggs,,,\n")
    assert items_of(log) == [["milk", "eggs", "rye bread", "tea"], ["tea", "milk"], ["eggs"]]


def test_lists_of_one_length_need_the_option(read):
    with pytest.raises(nextitem.NextItemError, match="--rows sessions"):
        read("1 2 3\n4 5 6\n")
    assert items_of(read("1 2 3\n4 5 6\n", rows="sessions")) == [["1", "2", "3"], ["4", "5", "6"]]


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"session,item\n1,a\n1,b\n"))))
    assert items_of(nextitem.read("-")) == [["a", "b"]]


def test_an_accent_long_after_the_start_still_tells_the_encoding(read):
    content = "session,item\n" + "1,plain\n" * 50_000 + "2,größe €\n"
    assert read(content.encode("cp1252")).ids.items.ids == ["plain", "größe €"]


def test_another_encoding_can_be_named(read):
    assert read("session,item\n1,чай\n".encode("cp1251"), encoding="cp1251").ids.items.ids == ["чай"]


def test_a_file_name_is_never_a_pattern_or_sql(write):
    write("session,item\n1,other\n", "it's 1.csv")
    assert items_of(nextitem.read(write("session,item\n1,a\n", "it's [1].csv"))) == [["a"]]
