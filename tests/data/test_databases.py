import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import duckdb
import psycopg
import pytest

import nextitem
from nextitem import NextItemError
from tests.data.views import items_of, times_of, users_of

PASSWORD = "s3cr@t/word"
SCHEMA = """
CREATE TABLE events (session_id TEXT, user_id FLOAT, item_id TEXT, ts TIMESTAMPTZ, note TEXT);
INSERT INTO events VALUES
    ('s', 17850, 'a,"b"', '2026-01-05 10:01:00+01:00', 'two\nlines\r\nand\rmore'),
    ('s', NULL, '007', '2026-01-05 09:00:00+00:00', ''),
    ('t', NULL, 'é', '2026-01-06 09:00:00+00:00', NULL);
CREATE TABLE products (item_id TEXT, title TEXT);
INSERT INTO products VALUES ('007', 'Bond');
CREATE TABLE "odd ""name" (visit TEXT, thing TEXT);
INSERT INTO "odd ""name" VALUES ('v', 'x');
"""


@pytest.fixture(scope="module")
def postgres():
    """The address of a throw-away server on loopback."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")][0]
    if found is None:
        reason = "PostgreSQL's server is not installed (apt-get install postgresql)"
        (pytest.fail if os.environ.get("NEXTITEM_REQUIRE_SERVICES") else pytest.skip)(reason)
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [Path(found).with_name(program), "-D", "cluster", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)
        run("initdb", "-U", "shop", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-EUTF8", "--no-locale")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F -c TimeZone=Asia/Tokyo")
        try:
            address = f"postgresql://shop:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
            with psycopg.connect(address) as connection:
                connection.execute(SCHEMA)
            yield address
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgres"])
def database(request, tmp_path_factory):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    path = tmp_path_factory.mktemp("database") / "shop #1.db"
    with closing(sqlite3.connect(path) if request.param == "sqlite" else duckdb.connect(path)) as connection:
        (connection.executescript if request.param == "sqlite" else connection.execute)(SCHEMA)
    return path


def test_the_log_and_the_catalogue_are_found_among_the_tables(database):
    log = nextitem.read(database, catalogue=database)
    assert (items_of(log), users_of(log)) == ([["007", 'a,"b"'], ["é"]], ["17850", None])
    assert times_of(log) == ["2026-01-05T09:00:00", "2026-01-05T09:01:00", "2026-01-06T09:00:00"]
    assert log.catalogue.columns == {"title": ["Bond", None, None]}


def test_a_table_or_a_query_can_be_named(database):
    assert items_of(nextitem.read(database, table='odd "name', item_col="thing")) == [["x"]]
    log = nextitem.read(database, query="SELECT * FROM events WHERE session_id LIKE 't%';")
    assert (items_of(log), "query" in log.layout) == ([["é"]], False)
    with pytest.raises(NextItemError, match="Did you mean 'events'"):
        nextitem.read(database, table="evnts")


@pytest.mark.parametrize("query", ["DELETE FROM events RETURNING *", "SELECT * FROM nowhere", "DROP TABLE events"])
def test_a_bad_query_is_refused_and_changes_nothing(database, query):
    with pytest.raises(NextItemError, match="Cannot read"):
        nextitem.read(database, query=query)
    assert len(nextitem.read(database).sessions.items) == 3


def test_a_password_reaches_no_report_and_no_model_file(postgres, tmp_path):
    assert "s3cr" not in str(nextitem.inspect(postgres, catalogue=postgres).to_dict())
    nextitem.train(nextitem.read(postgres, catalogue=postgres), "pop", progress=False).save(tmp_path / "model.nxt")
    assert b"s3cr" not in (tmp_path / "model.nxt").read_bytes()


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://shop:s3cr-wrong@{server}/postgres",
        "postgresql+psycopg://shop:s3cr%40t%2Fword@{server}/nowhere",
        "postgres://shop:s3cr%zz@{server}/postgres",
        "postgresql://shop:my@s3cr/t@{server}/postgres",
        "postgresql://shop@{server}/postgres?password=s3cr-wrong",
        "postgresql://shop@{server}/postgres?password=s3cr@t&sslmode=nonsense",
        "mysql://shop:s3cr@{server}/shop",
        "host={server} user=shop password=s3cr",
    ],
)
def test_a_password_reaches_no_error(postgres, address):
    with pytest.raises(NextItemError) as refusal:
        nextitem.read(address.format(server=postgres.split("@")[1].split("/")[0]))
    assert "s3cr" not in str(refusal.value)
    assert refusal.value.__cause__ is None
