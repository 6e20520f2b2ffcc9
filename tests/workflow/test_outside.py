import csv
import json

import pyarrow as pa
import pytest
from pyarrow import parquet
from typer.testing import CliRunner

import nextitem
from nextitem import NextItemError
from nextitem.cli.app import app


def log_of(**sessions):
    rows = [(name, item) for name, items in sessions.items() for item in items]
    return nextitem.read(pa.table(dict(zip(["session_id", "item_id"], zip(*rows, strict=True), strict=True))))


@pytest.fixture(scope="module")
def pop():
    return nextitem.train(log_of(old="abcdefab"), "pop", progress=False)


def ranks_of(table, like):
    return nextitem.evaluate_table(pa.table(table), like).table.ranks.ranks.tolist()


@pytest.mark.parametrize(("suffix", "exclude_seen"), [("csv", False), ("parquet", True)])
def test_our_own_answers_to_the_written_cases_score_as_the_model_does(tmp_path, suffix, exclude_seen):
    older, newer, _ = nextitem.split(nextitem.simulate(sessions=400, items=60))
    model, path = nextitem.train(older, "covisit", progress=False), tmp_path / f"cases.{suffix}"
    expected = nextitem.evaluate(model, newer, exclude_seen=exclude_seen)
    assert nextitem.write_cases(expected, path) == expected.cases
    if suffix == "csv":
        cases = [case | {"items": json.loads(case["items"])} for case in csv.DictReader(path.read_text().splitlines())]
    else:
        cases = parquet.read_table(path).to_pylist()
    rows = [
        {"case_id": case["case_id"], "item_id": entry.item_id, "rank": entry.rank}
        for case in cases
        for entry in model.recommend(case["items"], k=60).items  # which still hold the session's own items
    ]
    result = nextitem.evaluate_table(pa.Table.from_pylist(rows[::-1]), expected)
    assert (result.table.metrics, result.table.intervals) == (expected.metrics, expected.intervals)
    assert set(result.p.values()) == {1}


def test_how_a_list_is_put_in_order(pop):
    like = nextitem.evaluate(pop, log_of(s="abc"))
    lists = {"case_id": ["s#2"] * 3, "item_id": ["x", "y", "b"]}
    assert ranks_of(lists, like) == [3, 0]
    assert ranks_of(lists | {"score": [1.0, -1.0, 0.5]}, like) == [2, 0]
    assert ranks_of(lists | {"rank": [1, 2, 0]}, like) == [1, 0]
    assert ranks_of(lists | {"rank": [1, 2, 30]}, like) == [30, 0]
    assert ranks_of(lists | {"rank": [1, 1, 1]}, like) == [3, 0]
    assert ranks_of({"session_id": ["s"], "position": [3.0], "product_id": ["c"]}, like) == [0, 1]


def test_every_row_that_is_left_out_is_counted(pop):
    table = {"case_id": ["s#2"] * 5 + ["t#2", "s#4"], "item_id": ["a", "x", "x", None, "b", "b", "z"]}
    result = nextitem.evaluate_table(pa.table(table), nextitem.evaluate(pop, log_of(s="abcz"))).table
    assert result.ranks.ranks.tolist() == [2, 0, 1]
    starts = ["2 rows have no item", "1 rows repeat", "1 rows list", "1 cases have no row", "1 targets that"]
    assert all(warning.startswith(start) for warning, start in zip(result.warnings, starts, strict=True))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"user": ["s"], "item_id": ["b"]}, "needs the columns case_id"),
        ({"session_id": ["s"], "item_id": ["b"]}, "ids such as 's#2'"),
        ({"case_id": ["s#2"], "item_id": ["7"]}, "none of the log's items"),
        ({"case_id": ["s#2"] * 2, "item_id": ["b", "c"], "rank": ["1", "best"]}, "Row 2"),
    ],
)
def test_a_table_that_cannot_be_meant_is_refused(pop, table, message):
    with pytest.raises(NextItemError, match=message):
        ranks_of(table, nextitem.evaluate(pop, log_of(s="abc")))


def test_the_command_writes_cases_and_scores_a_spreadsheet(pop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pop.save("pop.nxt")
    (tmp_path / "later.csv").write_text("user_id,session_id,item_id\nu,1,a\nu,1,b\nv,1,c\nv,1,d\n")
    (tmp_path / "theirs.csv").write_text("Case ID;Item ID;Score\r\nu#1#2;b;0,5\r\nu#1#2;f;0,75\r\n", "utf-8-sig")
    command = "evaluate pop.nxt later.csv --user-col user_id --cases cases.csv --recommendations theirs.csv --json"
    printed = json.loads(CliRunner().invoke(app, command).stdout)
    assert (printed["cases"], printed["metrics"]["mrr@20"], printed["model"]["metrics"]["hr@20"]) == (2, 0.25, 1)
    case = list(csv.DictReader((tmp_path / "cases.csv").read_text().splitlines()))[1]
    assert (case["case_id"], case["user_id"], case["items"], case["target"]) == ("v#1#2", "v", '["c"]', "d")
