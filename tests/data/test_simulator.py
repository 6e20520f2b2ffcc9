import pytest

import nextitem


def test_a_seed_gives_one_shop():
    assert nextitem.simulate(200, seed=1) == nextitem.simulate(200, seed=1) != nextitem.simulate(200, seed=2)


def test_the_shop_has_titles_returning_users_and_event_types():
    report = nextitem.inspect(nextitem.simulate(2000, items=300, days=7))
    assert (report.sessions, report.dropped, report.messages) == (2000, {}, [])
    assert 250 < report.items <= 300
    assert 200 < report.users <= 400
    assert list(report.event_types) == ["view", "cart", "purchase"]
    assert report.attributes == ["title", "category", "price"]
    assert 0 < report.reloads < report.repeats < 0.5


def test_there_is_something_to_learn():
    metrics = nextitem.train(nextitem.simulate(3000, 500), "covisit", progress=False).training.validation["metrics"]
    assert metrics["covisit"]["hr@20"] > 1.5 * metrics["pop"]["hr@20"]


def test_the_smallest_shops():
    assert nextitem.read(nextitem.simulate(1, items=1, users=0)).ids.sizes[:2] == (1, 0)
    with pytest.raises(nextitem.NextItemError, match="at least one"):
        nextitem.simulate(0)
