"""Public logs as their publishers wrote them. NEXTITEM_DATA names the folder of benchmarks, with logs/ beside it."""

import os
from pathlib import Path

import pytest

import nextitem
from nextitem.data.cleaning import cap_sessions

DATA = Path(os.environ.get("NEXTITEM_DATA", ""))
COUNTS = {
    "diginetica_views.csv": {"events": 12_391, "session_ids": 2_986, "items": 7_139, "users": 1_270},
    "rees46_events.csv": {"events": 17_434, "session_ids": 5_066, "items": 6_493, "users": 4_504},
    "online_retail.parquet": {"events": 541_909, "sessions": 25_900, "items": 4_070, "negative_quantities": 10_624},
    "otto_sessions.jsonl": {"events": 862, "sessions": 20},
    "ml-100k.inter": {"events": 100_000, "users": 943, "items": 1_682},
    "yoochoose_layout.dat": {"events": 19},
}


def public(name):
    path = DATA / name
    if "NEXTITEM_DATA" not in os.environ or not path.exists():
        pytest.skip(f"{name} is not under NEXTITEM_DATA")
    return path


def counts_of(path, wanted, **options):
    report = nextitem.inspect(path, **options).to_dict()
    assert report["dropped"] == {}
    return {name: report[name] for name in wanted}


@pytest.mark.parametrize("name", COUNTS)
def test_a_log_gives_its_true_counts_and_trains_as_it_is(name):
    path = public(f"../logs/{name}")
    assert counts_of(path, COUNTS[name]) == COUNTS[name]
    assert len(nextitem.train(path, "covisit", progress=False).recommend([], k=5).items) == 5


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("tmall/train.csv.gz", {}, {"sessions": 65_286, "events": 65_286 + 351_268, "items": 40_727}),
        ("delicious/train.txt", {}, {"users": 1_313, "items": 5_793}),
        ("foursquare/checkins.csv.gz", {}, {"events": 147_938, "users": 1_083}),
        ("lastfm/user_taggedartists.dat", {"item_col": "tagID"}, {"events": 186_479}),
    ],
)
def test_a_benchmark_file_gives_its_true_counts(name, options, counts):
    assert counts_of(public(name), counts, **options) == counts


@pytest.mark.parametrize("name", ["tmall", "diginetica", "nowplaying"])
def test_the_cap_leaves_the_papers_sessions_alone(name):
    log = nextitem.read(public(f"{name}/train.csv.gz"))
    assert cap_sessions(log) == (log, [])


def test_public_catalogues():
    films = nextitem.read(public("../logs/ml-100k.inter"), catalogue=public("../logs/ml-100k.item"))
    assert films.catalogue.title(films.ids.items.ids.index("1")) == "Toy Story"
    tags = nextitem.read(public("lastfm/user_taggedartists.dat"), item_col="tagID", catalogue=public("lastfm/tags.dat"))
    assert tags.catalogue.title(tags.ids.items.ids.index("1")) == "metal"
    assert len(tags.listing.items) == 11_946
