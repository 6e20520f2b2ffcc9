import gzip
import os
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

import nextitem
from nextitem.data.datasets import editions
from nextitem.data.datasets.known import DATASETS
from nextitem.data.datasets.names import load_dataset
from tests.core.builders import split

DAY = 86_400


def prepared_slowly(rows):
    """Each session's user and tags, from rows of user, bookmark, tag and milliseconds."""
    rows = list(dict.fromkeys((user, bookmark, tag, time // 1000) for user, bookmark, tag, time in rows))
    days = [row[3] // DAY for row in rows]
    first, last = (min(days) + 1) * DAY, max(days) * DAY
    rows = [row for row in rows if first <= row[3] <= last]
    for column in (0, 2):
        counts = Counter(row[column] for row in rows)
        rows = [row for row in rows if counts[row[column]] >= 10]
    session_of, latest = {}, {}
    for user, _, _, time in sorted(rows, key=lambda row: row[3]):
        begun, before = latest.get(user, (time, time))
        latest[user] = (time if time - before > 21_600 else begun, time)
        session_of[user, time] = user, latest[user][0]
    sessions = defaultdict(dict)
    for user, _, tag, time in rows:
        sessions[session_of[user, time]].setdefault(tag, time)
    return sorted((key[0], sorted(tags, key=tags.get)) for key, tags in sessions.items() if 2 <= len(tags) <= 20)


def test_the_raw_delicious_file_is_prepared_step_by_step(mirror, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    times = (15_000 * DAY + rng.integers(0, 60, 3000) * 21_600 + rng.integers(0, 2, 3000)) * 1000
    rows = np.stack([rng.zipf(1.4, 3000) % 90, rng.integers(0, 2, 3000), rng.zipf(1.2, 3000) % 150, times + 7], 1)
    (tmp_path / "delicious").mkdir()
    np.savetxt(tmp_path / "delicious/user_taggedbookmarks-timestamps.dat", rows, "%d", "\t", header="userID")
    monkeypatch.setenv("NEXTITEM_DATA", str(tmp_path))

    parts = load_dataset("delicious")
    log, sessions = parts.whole, parts.whole.sessions
    tags = np.array(log.ids.items.ids, int)[sessions.items]
    users = np.array(log.ids.users.ids, int)[sessions.users].tolist()
    assert sorted(zip(users, split(sessions.offsets, tags), strict=True)) == prepared_slowly(rows.tolist())
    assert len(sessions) > 100
    assert len(tags) + sum(log.dropped.values()) == len(rows)
    assert parts.train.sessions.times.max() < min(
        parts.test.sessions.times.min(), parts.validation.sessions.times.min()
    )
    assert "raw HetRec" in nextitem.read("delicious").messages[-1]


def test_the_array_of_check_ins_and_its_conversion_have_one_checksum(tmp_path):
    np.save(tmp_path / "NYC.npy", [[1, 5, 12], [1, 6, 10], [2, 5, 11]])
    text = "user_id,item_id,timestamp\n1,6,1333476060\n2,5,1333476120\n1,5,1333476180\n"
    (tmp_path / "checkins.csv.gz").write_bytes(gzip.compress(text.encode()))
    files = [edition.files[0] for edition in DATASETS["foursquare"].editions]
    assert len({file.digest(tmp_path / file.path) for file in files}) == 1


def public(name):
    if not os.environ.get("NEXTITEM_DATA") or not DATASETS[name].find():
        pytest.skip(f"NEXTITEM_DATA does not name a folder with {name}")
    return load_dataset(name)


@pytest.mark.parametrize(
    ("name", "items", "train", "test"),
    [
        ("tmall", 40_727, 351_268, 25_898),
        ("diginetica", 43_097, 719_470, 60_858),
        ("nowplaying", 60_416, 825_304, 89_824),
        ("delicious", 5_793, 154_782, 24_935),
    ],
)
def test_the_public_splits_have_their_cases(name, items, train, test):
    parts = public(name)
    assert len(parts.train.ids.items) == items
    assert [len(log.sessions.target_positions(True)) for log in parts[:2]] == [train, test]


def test_lastfm_is_the_one_in_the_logs_of_coco():
    log = public("lastfm").whole
    assert (len(log.ids.users), len(log.ids.items)) == (1101, 711)
    assert (len(log.sessions), len(log.sessions.items)) == pytest.approx((5928, 38_367), rel=0.001)
    assert "rock" in log.catalogue.columns["title"]


def test_foursquare_has_sessions_of_2_to_20_and_its_own_validation():
    parts = public("foursquare")
    assert (parts.whole.sessions.lengths.min(), parts.whole.sessions.lengths.max()) == (2, 20)
    training = nextitem.train("foursquare", "pop", progress=False).training
    assert training.sessions == len(parts.train.sessions)
    assert training.validation["cases"] == len(parts.validation.sessions.target_positions(True))


def test_the_pickles_and_their_conversions_are_one_dataset():
    tabled, folder = public("tmall"), Path(os.environ["NEXTITEM_DATA"], "tmall")
    edition = DATASETS["tmall"].editions[-1]
    if not all(path.exists() for path in edition.paths(folder)):
        pytest.skip("NEXTITEM_DATA lacks tmall/original")
    assert all(file.matches(folder / file.path) for file in edition.files)
    for ours, theirs in zip(editions.pickled_split(*edition.paths(folder))[:2], tabled[:2], strict=True):
        np.testing.assert_array_equal(ours.fingerprints(), theirs.fingerprints())
