import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import nextitem
from tests.data.views import clicks, items_of, letters_of, table, users_of

AWKWARD = ["007", "7", "NA", "1e3", "12345678901234567890", "é/ü 商品"]


def test_awkward_ids_stay_distinct_and_keep_their_spelling_in_every_output(read, tmp_path):
    log = read(clicks(AWKWARD, AWKWARD[::-1]))
    assert items_of(log) == [AWKWARD, AWKWARD[::-1]]
    nextitem.train(log, "pop", keep_reloads=True, progress=False).save(tmp_path / "model.nxt")
    model = nextitem.load(tmp_path / "model.nxt")
    assert {item.item_id for item in model.recommend(["007"]).items} == set(AWKWARD)
    assert set(nextitem.recommend_sessions(model, log)["item_id"].to_pylist()) == set(AWKWARD)


def test_a_leading_zero_survives_after_many_plain_numbers(read):
    assert read(clicks(range(1, 30_000), ["007", "NA"])).ids.items.ids[-2:] == ["007", "NA"]


def test_long_numbers_in_json_keep_their_digits(read):
    ids = [12345678901234567890123, 12345678901234567890124]
    log = read("".join(json.dumps({"session": 1, "item": item}) + "\n" for item in ids))
    assert items_of(log) == [list(map(str, ids))]


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "parquet", "csv"])
def test_whole_floats_are_integers(form, tmp_path):
    frame = pd.DataFrame({"session": [1, 1, 2], "item": [17850.0, 3.0, 3.0], "user": [17850.0, 17850.0, None]})
    frame.to_csv(tmp_path / "csv", index=False)
    parquet.write_table(pa.table(frame), tmp_path / "parquet")
    source = {"pandas": frame, "polars": pl.from_pandas(frame), "arrow": pa.table(frame)}.get(form, tmp_path / form)
    log = nextitem.read(source)
    assert (items_of(log), users_of(log)) == ([["17850", "3"], ["3"]], ["17850", None])


def test_a_frame_may_mix_numbers_and_text_and_keep_a_column_in_its_index():
    frame = pd.DataFrame({"session": ["s", "s"], "item": [85123, "85123A"], "month": pd.Period("2026-01")}).set_index(
        "session"
    )
    assert items_of(nextitem.read(frame)) == [["85123", "85123A"]]


def test_two_users_with_one_session_name_have_two_sessions(read):
    log = read(table("session,user,item", "1,ann,a", "1,bo,x", "1,ann,b", "1,bo,y"))
    assert (letters_of(log), users_of(log), list(log.session_ids)) == (["ab", "xy"], ["ann", "bo"], ["1", "1"])


def test_a_visitor_who_logs_in_stays_in_one_session(read):
    log = read(table("session,user,item", "1,,a", "1,NA,b", "1,ann,c", "1,,d"))
    assert (letters_of(log), users_of(log)) == (["abcd"], ["ann"])


def test_a_cookie_ties_a_visit_together_across_a_login(read):
    log = read(table("anonymous_id,user_id,item,ts", "c1,,a,1700000000", "c1,ann,b,1700000010", "c2,,c,1700000020"))
    assert (letters_of(log), users_of(log)) == (["ab", "c"], ["ann", "c2"])


def test_ids_that_look_like_padding_are_ordinary_items(read):
    model = nextitem.train(read(clicks(["0", "-1", "[PAD]"])), "pop", keep_reloads=True, progress=False)
    assert sorted(item.item_id for item in model.recommend(["0"], k=50).items) == ["-1", "0", "[PAD]"]


def test_null_is_no_item_among_numbers_and_is_pointed_out_among_words(read):
    assert read(clicks([*range(30), "NULL", "undefined"])).dropped == {"no item": 2}
    log = read(clicks(["a", "null"]))
    assert items_of(log) == [["a", "null"]]
    assert "--ignore-items null" in log.messages[0]


def test_event_types_that_differ_in_case_are_one(read):
    log = read(table("session,item,event", "1,a,VIEW", "1,b,view", "1,c,view", "1,c,Cart", "1,d,"))
    assert (log.ids.event_types.ids, log.sessions.event_types.tolist()) == (["view", "Cart"], [0, 0, 0, 1, -1])
