from collections import Counter

import numpy as np
import pytest

import nextitem
from nextitem import NextItemError
from nextitem.core import reshaping

SESSION = ["sku-3", "sku-11"]


def ids(answer):
    return [item.item_id for item in answer.items]


@pytest.fixture(scope="module")
def everything(model):
    return ids(model.recommend(SESSION, k=10_000))


@pytest.fixture(scope="module")
def rows(stock):
    return {row["item_id"]: row for row in stock}


def test_lists_apply_before_the_cut(model, everything):
    assert ids(model.recommend(SESSION, 10, allow=[everything[150], everything[3], "nobody"])) == everything[3:151:147]
    assert ids(model.recommend(SESSION, 10, allow=[])) == []
    assert ids(model.recommend(SESSION, 10, exclude=np.array(everything[:150]))) == everything[150:160]
    assert ids(model.recommend(SESSION, 10, allow=set(everything[:2]), exclude=everything[0])) == everything[1:2]


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        ({"in_stock": True}, lambda row: row["in_stock"]),
        ({"in_stock": "false"}, lambda row: not row["in_stock"]),
        ({"brand": ["acme", 42]}, lambda row: row["brand"] in ("acme", "42")),
        ({"brand": None}, lambda row: row["brand"] is None),
        ({"brand": {"not": "zed"}}, lambda row: row["brand"] != "zed"),
        ({"brand": []}, lambda row: False),
        (
            {"price": {"min": 20, "max": "50"}, "in_stock": True},
            lambda row: 20 <= row["price"] <= 50 and row["in_stock"],
        ),
        ({"added": {"min": "2026-10-01"}}, lambda row: row["added"] >= "2026-10"),
    ],
)
def test_where_filters_the_whole_ranking(model, everything, rows, where, holds):
    assert ids(model.recommend(SESSION, 30, where=where)) == [item for item in everything if holds(rows[item])][:30]


def capped(order, rows, caps):
    counts = Counter()
    for item in order:
        groups = [(name, rows[item][name]) for name in caps if rows[item][name] is not None]
        if all(counts[group] < caps[group[0]] for group in groups):
            counts.update(groups)
            yield item


@pytest.mark.parametrize("caps", [{"category": 1}, {"category": 2, "brand": 3}, {"brand": 1}])
@pytest.mark.parametrize("k", [1, 8, 40])
def test_caps_reach_as_deep_as_they_must(model, everything, rows, caps, k):
    answer = model.recommend(SESSION, k, cap=caps)
    assert ids(answer) == list(capped(everything, rows, caps))[:k]
    assert [item.score for item in answer.items] == sorted((item.score for item in answer.items), reverse=True)


@pytest.mark.parametrize("factor", [0.125, 4, 1024])
def test_a_boost_divides_the_rank(model, everything, rows, factor):
    boosted = sorted(
        everything, key=lambda item: (1 + everything.index(item)) / factor ** (rows[item]["brand"] == "zed")
    )
    assert ids(model.recommend(SESSION, 10, boost=[{"factor": factor, "where": {"brand": "zed"}}])) == boosted[:10]


def test_a_strong_boost_reaches_any_item_but_an_excluded_one(model, everything, monkeypatch):
    monkeypatch.setattr(reshaping, "_DEEPEST", 20)
    boost = [{"factor": 1000, "items": everything[-2:]}]
    assert ids(model.recommend(SESSION, 3, boost=boost, exclude=everything[-2])) == [everything[-1], *everything[:2]]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"wher": {}}, "Did you mean 'where'"),
        ({"where": {"prize": 3}}, "Did you mean 'price'"),
        ({"where": {"price": {"most": 3}}}, r"where\.price\.most.*min, max or not"),
        ({"where": {"price": {"max": "cheap"}}}, "holds numbers"),
        ({"where": {"brand": {"max": 3}}}, "holds text"),
        ({"cap": {"category": 0}}, r"cap\.category"),
        ({"boost": [{"factor": 2}]}, "needs items or where"),
    ],
)
def test_a_bad_rule_names_its_cause(model, rules, message):
    with pytest.raises(NextItemError, match=message):
        model.recommend(SESSION, **rules)


def test_the_command_line_takes_the_same_rules(cli, model, model_file, everything, saved):
    rules = {"exclude": everything[:2], "where": {"in_stock": True}, "cap": {"category": 2}}
    expected = model.recommend(SESSION, boost=[{"factor": 3, "where": {"brand": "acme"}}], **rules)
    flags = ["--exclude", ",".join(everything[:2]), "--where", '{"in_stock": true}', "--cap", "category=2"]
    flags += ["--boost", '{"factor": 3, "where": {"brand": "acme"}}']
    assert cli("recommend", model_file, *SESSION, *flags, "--json").json == expected.to_dict()
    log = saved([{"session_id": name, "item_id": item} for name in "ab" for item in SESSION], "open.csv")
    assert cli("recommend", model_file, "--sessions", log, "--out", log.with_name("out.csv"), *flags).status == 0
    assert [line.split('"')[3] for line in log.with_name("out.csv").read_text().splitlines()[1:]] == 2 * ids(expected)
    assert cli("recommend", model_file, "--where", "{price: 3}").status == 2


def test_stock_is_replaced_without_training(model, everything, saved):
    in_stock = ids(model.recommend(SESSION, 5, where={"in_stock": True}))
    changed = nextitem.restock(model, saved([{"sku": in_stock[0], "in_stock": "no"}], "stock.csv"))
    assert ids(changed.recommend(SESSION, 4, where={"in_stock": True})) == in_stock[1:]
    assert changed.recommend(SESSION).items == model.recommend(SESSION).items
    with pytest.raises(NextItemError, match="none of the model's items"):
        nextitem.restock(model, saved([{"sku": "other", "in_stock": "no"}], "wrong.csv"))
