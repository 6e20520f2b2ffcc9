"""The catalogue in `auto`, and items that have no events."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_allclose

import nextitem
from nextitem import contract
from nextitem.core.catalogue import Catalogue
from nextitem.core.ranker import Rules
from nextitem.core.scorer import ModelConfig, Run
from nextitem.counting import resemblance
from nextitem.counting.content import Content
from nextitem.counting.terms import fields_of, terms_of
from nextitem.evaluation.result import cases_of, measure
from nextitem.workflow.training import training_data
from tests.rerank.builders import quick_auto

ATTRIBUTES = ["title", "category", "price"]


@pytest.fixture(scope="module")
def shop():
    """A log that lacks a tenth of the items, a later one that has them, the catalogue, and those items."""
    events = nextitem.simulate(sessions=2000, items=600)
    items = events.to_pandas().drop_duplicates("item_id")[["item_id", *ATTRIBUTES]]
    withheld = list(items.item_id[::10])
    older = events[:-1500].drop_columns(ATTRIBUTES)
    older = older.filter(pc.invert(pc.is_in(older["item_id"], pa.array(withheld))))
    return nextitem.read(older, catalogue=items), nextitem.read(events[-1500:]), items.set_index("item_id"), withheld


@pytest.fixture(scope="module", params=[True, False], ids=["ranker", "single model"])
def model(request, shop, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shop.nxt"
    quick_auto(shop[0], request.param).save(path)
    loaded = nextitem.load(path)
    assert (loaded.ranker.scorer.judge is not None) == request.param
    return loaded


def test_new_items_are_ranked_by_their_attributes(model, shop):
    _, later, _, withheld = shop
    mask = np.isin(model.ids.items.ids, withheld)
    cases = cases_of(later, model.ids, False)
    result = measure(model.ranker, later, cases[mask[cases.targets]], Rules(mask=mask))
    assert result.metrics["hr@5"] > 6 * 5 / len(withheld)
    assert (result.unknown_targets, result.fallback) == (1, 0)


def test_a_new_item_in_a_request_counts_by_its_attributes(model, shop):
    _, _, items, withheld = shop
    same, new = [], []
    for item in withheld[:20]:
        answer = model.recommend([item], k=10, explain=True)
        assert (answer.unknown, answer.fallback) == ([], None)
        for entry, why in zip(answer.items, answer.explanations, strict=True):
            assert entry.title == items.title[entry.item_id]
            assert ("new" in why.reasons) == (entry.item_id not in shop[0].ids.items.ids)
            same.append(items.category[entry.item_id] == items.category[item])
            new.append("new" in why.reasons)
    assert np.mean(same) > 0.8
    assert 0 < np.mean(new) < 0.3


def test_evaluate_counts_the_targets_that_training_never_saw(model, shop):
    log, later, _, _ = shop
    result = nextitem.evaluate(model, later, later_history=True)
    table = result.ranks.to_table().to_pandas()
    never = ~table.item_id.isin(log.ids.items.ids)
    assert result.unknown_targets == pytest.approx(never.mean())
    assert table["rank"][never].notna().any()


def test_the_contract_holds_with_new_items(model, shop):
    for check in (contract._ignores_the_batch, contract._scores_as_it_ranks, contract._obeys_rules):
        check(model, shop[1])
    session = [model.ids.items.ids[0], shop[3][0]]
    everything = model.recommend(session, k=1000).items
    assert len({entry.score for entry in everything[:300]}) > 290 or model.ranker.scorer.judge is None
    assert everything[:20] == model.recommend(session).items
    assert sorted(entry.item_id for entry in everything) == sorted(set(model.ids.items.ids) - {session[-1]})


def test_a_restocked_item_is_offered_at_once_and_an_update_learns_new_items(model, shop):
    _, later, items, withheld = shop
    twin = items.loc[withheld[:1] * 2].reset_index().assign(item_id=[withheld[0], "twin"])
    restocked = nextitem.restock(model, twin)
    assert restocked.recommend(withheld[:1], allow=["twin", *withheld[1:]]).items[0].item_id == "twin"
    assert restocked.recommend(["twin"]).fallback is None

    updated = nextitem.update(restocked, later.take(np.arange(15)), force=True, progress=False).model
    counts = dict(zip(updated.ids.items.ids, updated.ranker.item_counts, strict=True))
    assert counts["twin"] == 0 < sum(counts[item] for item in withheld)
    assert updated.new_items < model.new_items
    assert updated.recommend(["twin"], k=1, allow=withheld[:3]).items[0].title == twin.title[0]


def test_any_model_keeps_the_whole_catalogue(shop, tmp_path):
    log, _, items, withheld = shop
    nextitem.train(log, "covisit", progress=False).save(tmp_path / "m.nxt")
    model = nextitem.load(tmp_path / "m.nxt")
    assert dict(zip(model.listing.items.ids, model.listing.catalogue.columns["title"], strict=True)) == dict(
        items.title
    )
    assert model.recommend(withheld[:1]).unknown == withheld[:1]


def test_a_split_does_not_tell_which_items_are_yet_to_come(shop):
    assert not len(nextitem.split(shop[1], share=0.5).older.unseen.items)
    assert set(shop[3]) <= set(nextitem.split(shop[0]).older.unseen.items.ids)


def cosines(**columns):
    catalogue = Catalogue(columns)
    matrix = terms_of(catalogue, fields_of(catalogue), len(catalogue))[0].toarray()
    return (matrix @ matrix.T)[0, 1:]


def test_words_and_numbers_match_in_part_and_codes_only_as_a_whole():
    for column in (
        {"title": ["Red MUG", "red mug", "blue mug", "tent", None]},
        {"title": ["赤い傘", "赤い傘", "青い傘", "机", ""]},
        {"category": ["home.mugs", "home.mugs", "home.pans", "sport", None]},
        {"tags": ["wool, warm", "wool, warm", "wool, thin", "silk", None]},
        {"price": [10, 10, 14, 900, 0]},
    ):
        same, near, far, missing = cosines(**column)
        assert same > near > far == missing == 0
    for name in ("sku", "link"):
        assert cosines(**{name: ["ab-12", "ab-12", "ab-13"]}).tolist() == [1, 0]
    assert cosines(maker_id=["100", "100", "101"]).tolist() == [1, 0]
    years = cosines(year=[*map(str, range(1900, 2000)), "unknown"])
    assert years[0] > years[20] > years[80] == 0


@pytest.mark.parametrize(
    "columns", [{"title": ["a", "b", "c", "d"]}, {"price": [None, 0, -1, "call us"]}, {"x": [True, None, False, True]}]
)
def test_a_catalogue_that_says_next_to_nothing_does_no_harm(columns):
    log = pa.table({"session_id": [1, 1, 2, 2], "item_id": list("abbc")})
    items = pa.table(
        {"item_id": list("abcd")}
        | {name: [None if value is None else str(value) for value in values] for name, values in columns.items()}
    )
    answer = quick_auto(nextitem.read(log, catalogue=items)).recommend(["d"])
    assert sorted(entry.item_id for entry in answer.items) == list("abc")
    assert np.isfinite([entry.score for entry in answer.items]).all()


def test_features_match_dense_arithmetic(shop):
    data = training_data(shop[0], False, None)
    content = Content.fit(data, ModelConfig(), Run())
    known, count = content.known, len(data.catalogue)
    dense = np.zeros((count, len(known.fields)))
    dense[np.arange(count).repeat(np.diff(known.offsets)), known.terms] = known.weights
    session, candidates = [7, 3, count - 1, 3], np.arange(count, dtype=np.int32)
    queries = replace(data.cases[:1].prefixes.queries(1), offsets=np.array([0, 4]), items=np.array(session, np.int32))
    features = content.features(queries, np.array([0, count]), candidates)

    seen, fades = [3, count - 1, 7], np.array([1, 2, 3]) ** -0.5
    fades, other = fades / fades.sum(), candidates[:, None] != seen
    for field in range(len(content.fields)):
        part = dense * (known.fields == field)
        alike = part @ part[seen].T * other
        first = resemblance.OTHERS + 3 * field
        assert_allclose(features[:, first : first + 3].T, [alike[:, 0], alike @ fades, alike.max(1)], atol=1e-5)
    common = dense[:, : len(known.lifts)]
    rises = (known.log_prices[:, None] - known.log_prices[seen]).clip(-2, 2)
    expected = [~other.all(1), abs(rises[:, 0]), rises[:, 0], abs(rises) @ fades]
    assert_allclose(features[:, :5].T, [*expected, common @ (fades @ common[seen] @ known.lifts)], atol=1e-4)
