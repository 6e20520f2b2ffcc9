"""Predicting what is bought."""

import numpy as np
import pyarrow as pa
import pytest

import nextitem
from nextitem.core.aim import leaning, target_positions, weight_of
from nextitem.core.sessions import Cases
from nextitem.core.tables import write_table
from tests.core.builders import random_sessions

NETWORK = {"epochs": 2, "dim": 16, "scl": {"weight": 0}}


def table_of(*sessions):
    """A session is its items, of which those that end in $ are bought."""
    rows = [
        (number, event.rstrip("$"), "purchase" if "$" in event else "view")
        for number, session in enumerate(sessions)
        for event in session.split()
    ]
    return pa.table(dict(zip(["session_id", "item_id", "event_type"], zip(*rows, strict=True), strict=True)))


def shop(count, seed=0):
    """After each door most visitors look at its lure, and the few who go to its goods buy them."""
    random = np.random.default_rng(seed)
    draws = zip(random.integers(4, size=count), random.random(count), strict=True)
    return table_of(*(f"door{n} goods{n} goods{n}$" if luck < 0.15 else f"door{n} lure{n}" for n, luck in draws))


def best(model):
    return [model.recommend([f"door{n}"]).items[0].item_id for n in range(4)]


def test_a_purchase_is_predicted_from_before_its_item_first_appears():
    log = nextitem.read(table_of("a b c b$ b$", "a a$", "a b$ c d c$", "d b"))
    assert target_positions(log, False, "purchase").tolist() == [1, 8, 9]
    assert not len(target_positions(log, False, "wish"))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("covisit", {}), ("attention", NETWORK), ("gru4rec", NETWORK), ("auto", NETWORK | {"least_cases": 50})],
)
def test_the_target_changes_what_is_learned(name, settings):
    model = nextitem.train(shop(800), name, target="purchase", progress=False, **settings)
    assert best(model) == [f"goods{n}" for n in range(4)]


def test_without_a_target_the_lure_wins():
    assert best(nextitem.train(shop(800), "covisit", progress=False)) == [f"lure{n}" for n in range(4)]
    assert (
        nextitem.train(shop(800), "pop", target="purchase", progress=False).recommend(["door0"]).items[0][0][:5]
        == "goods"
    )


def test_the_model_remembers_its_target(cli, tmp_path):
    later = table_of("door0 goods0 goods0$", "door1 lure1", "lure1 door1 lure1 goods1$", "unheard door2 new$")
    for name, table in (("log", shop(300)), ("later", later)):
        write_table(table.to_reader(), tmp_path / f"{name}.csv")
    (tmp_path / "buy.toml").write_text('model = "covisit"\ntarget = "Purchase"\n')
    trained = cli("train", tmp_path / "log.csv", "--config", tmp_path / "buy.toml", "--out", tmp_path / "m", "--json")
    assert trained.json["target"] == "purchase"
    assert trained.json["validation"]["cases"] < 15
    result = cli("evaluate", tmp_path / "m", tmp_path / "later.csv", "--json")
    assert (result.json["cases"], result.json["metrics"]["hr@5"]) == (3, pytest.approx(2 / 3))
    assert "too few to judge" in trained.err
    assert "Only 3 cases of purchase" in result.err
    assert not any(entry.seen for entry in nextitem.load(tmp_path / "m").recommend(["goods0", "door0"]).items)


def test_compare_scores_the_purchases():
    log, test = shop(300), shop(200, seed=1).slice(0, 300)
    test = test.set_column(0, "session_id", pa.array(test["session_id"].to_numpy() + 1000))
    results = nextitem.compare(log, "covisit,vstan", test=test, target="purchase", jobs=0, progress=False).results
    expected = nextitem.evaluate(nextitem.train(log, "vstan", target="purchase", progress=False), test)
    assert results.entries[1].runs[0].metrics["mrr@20"] == pytest.approx(expected.metrics["mrr@20"])
    assert expected.cases == test["event_type"].to_pylist().count("purchase")
    assert results.entries[0].runs[0].metrics["mrr@20"] == 1 > expected.metrics["mrr@20"]


@pytest.mark.parametrize(
    ("log", "target", "message"),
    [
        (shop(50), "purchse", "Did you mean 'purchase'"),
        (shop(50).drop_columns("event_type"), "purchase", "no event types"),
        (table_of("a b a$", "b c b$"), "purchase", "its session's first item"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused(log, target, message):
    with pytest.raises(nextitem.NextItemError, match=message):
        nextitem.train(log, "covisit", target=target, progress=False)


def test_one_purchase_is_enough_to_train_with_a_warning():
    model = nextitem.train(table_of("a b$", *["a c d"] * 30), "auto", target="purchase", progress=False, **NETWORK)
    assert model.training.validation is None
    assert any("Only 0 cases" in warning for warning in model.training.warnings)


def test_few_purchases_weigh_much_only_where_items_differ_in_how_they_sell():
    random = np.random.default_rng(0)
    targets, luck = random.integers(500, size=30_000), random.random(30_000)
    assert weight_of(targets, luck < 0.02) == 2
    assert weight_of(targets, luck < 0.2 * (targets < 50)) > 50


@pytest.mark.parametrize("weight", [2, 10, 100])
def test_leaning_gives_the_weight_asked_for_and_keeps_the_order(weight):
    cases = Cases.of(random_sessions(0), True)
    cases = cases[np.arange(len(cases)).repeat(100_000 // len(cases))]
    aimed = cases.targets == 0
    leaned = leaning(cases, aimed, weight)
    odds = [(each.targets == 0).sum() / (each.targets != 0).sum() for each in (leaned, cases)]
    assert odds[0] / odds[1] == pytest.approx(weight, rel=0.1)
    assert (np.diff(leaned.prefixes.ends) >= 0).all()
