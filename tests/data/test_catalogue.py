import numpy as np
import pandas as pd
import pytest

import nextitem
from nextitem import NextItemError
from nextitem.data.values import typed
from tests.data.views import clicks, table


def rows_of(listing):
    return {
        item: tuple(values[row] for values in listing.catalogue.columns.values())
        for row, item in enumerate(listing.items.ids)
    }


def test_the_logs_own_columns_give_the_most_frequent_spelling(read):
    log = read(table("session,item,title,price", "1,a,mug?,2", "1,a,Red  Mug,3", "2,a,Red  Mug,3", "2,a,,", "2,b,,9.5"))
    assert log.catalogue.columns == {"title": ["Red Mug", None], "price": [3, 9.5]}


def test_the_title_of_a_review_is_not_the_items(read):
    log = read(table("user,item,title", *(f"{row},{row % 3},Opinion {row}" for row in range(90))))
    assert log.catalogue.columns == {}


def test_a_catalogue_wins_over_the_log_and_keeps_items_with_no_events(read, write):
    catalogue = write(table("ID;Name;In stock", "z;Zip;yes", "a;Axe;no", "b;;yes", "c;Cup;yes", "Total;;"), "items.csv")
    log = read(table("session,item,title", "1,b,bag", "1,a,ax", "1,x,box"), catalogue=catalogue)
    assert log.catalogue.columns == {"title": ["bag", "Axe", "box"], "In stock": [True, False, None]}
    assert rows_of(log.unseen) == {"c": ("Cup", True), "z": ("Zip", True)}
    assert log.listing.items.ids == ["b", "a", "x", "c", "z"]
    assert "1 of the log's 3 items" in log.messages[0]


def test_items_that_drop_out_of_a_part_keep_their_rows(read):
    catalogue = pd.DataFrame({"item_id": list("abcdez"), "title": list("ABCDEZ")})
    log = read(clicks("dcb", "ea"), catalogue=catalogue)
    older = log.take(np.array([0]))
    parts = [older, older.keep_events(np.array([True, False, True])), log.take(np.array([], int))]
    parts.append(log.grown_from(log.take(np.array([1])).ids))
    assert ["".join(part.unseen.items.ids) for part in parts] == ["aez", "acez", "abcdez", "z"]
    for part in parts:
        assert rows_of(part.listing) == {item: (item.upper(),) for item in "abcdez"}
        assert part.catalogue.columns["title"] == [item.upper() for item in part.ids.items.ids]


@pytest.mark.parametrize(
    "content",
    [
        "1::Amélie, Again (2001)::Comedy|Romance\n2::Heat (1995)::Action\n".encode("cp1252"),
        "1|Amélie, Again (2001)|01-Jan-2001|0\n2|Heat (1995)|01-Jan-1995|1\n",
        'Films\n\nmovieId,title,genres\n1,"Amélie, Again (2001)",Comedy\n2,Heat (1995),Action\n',
        "item_id:token\tmovie_title:token_seq\n2\tHeat (1995)\n1\tAmélie, Again (2001)\n",
        '[{"id": 1, "name": "Amélie, Again (2001)"}, {"id": 2, "name": "Heat (1995)", "tags": ["a"]}]',
    ],
)
def test_catalogues_in_usual_layouts(read, write, content):
    log = read(clicks("12"), catalogue=write(content, "items"))
    assert log.catalogue.columns["title"] == ["Amélie, Again (2001)", "Heat (1995)"]


def test_a_catalogue_of_other_ids_is_refused(read, write):
    with pytest.raises(NextItemError, match=r"none of the log's items.*'7'.*'007'"):
        read(clicks(["007"]), catalogue=write("item_id,title\n7,Bond\n", "items.csv"))


def test_titles_reach_the_results(read, write):
    log = read(clicks("ab", "ab"), catalogue=write("sku,title\na,Axe\nb,Bag\n", "items.csv"))
    assert nextitem.train(log, "covisit", progress=False).recommend(["a"]).items[0].title == "Bag"


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        ({"price": ["$1,299.50", "3", "ask"]}, {"price": [1299.5, 3, None]}),
        ({"price": ["1.299,50 €", "1,250", "1 200"]}, {"price": [1299.5, 1.25, 1200]}),
        ({"price": ["3,25"], "stock": ["1.200"]}, {"price": [3.25], "stock": [1200]}),
        ({"price": ["3.25"], "stock": ["1,200"]}, {"price": [3.25], "stock": [1200]}),
        ({"size": ["38", "M"], "zip": ["01234"]}, {"size": ["38", "M"], "zip": ["01234"]}),
        ({"title": ["1984"], "maker_id": ["12"]}, {"title": ["1984"], "maker_id": ["12"]}),
        ({"sale": ["TRUE", "no"]}, {"sale": [True, False]}),
    ],
)
def test_values_get_their_types(texts, values):
    assert typed(texts) == values
