import csv
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import nextitem
from nextitem import NextItemError
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.ranking import Ranking, select_dense
from nextitem.core.scorer import ModelConfig, Sizes
from nextitem.core.sessions import Cases
from nextitem.evaluation.intervals import intervals
from nextitem.evaluation.metrics import rank_targets
from nextitem.registry import model_class, scorer_class
from tests.core.builders import rows_of, sessions_of


def table_of(*sessions, first=0):
    rows = [{"session_id": first + row, "item_id": item} for row, text in enumerate(sessions) for item in text.split()]
    return pa.Table.from_pylist(rows)


def train(log, model="covisit", **options):
    return nextitem.train(log, model, progress=False, **options)


class Constant:
    config = ModelConfig()

    def __init__(self, items, value):
        self.scores = np.full((1, items), value, np.float32)

    def top_k(self, queries, k, allowed):
        best = Ranking.empty(len(queries), k)
        select_dense(best, allowed, np.arange(len(queries)), self.scores.repeat(len(queries), 0))
        return best


@pytest.mark.parametrize(("session", "keep_reloads", "cases"), [("a b c d", 0, 3), ("a a b", 0, 1), ("a a b", 1, 2)])
def test_each_prefix_is_one_case(session, keep_reloads, cases):
    model = train(table_of("a b c d"), keep_reloads=bool(keep_reloads))
    assert nextitem.evaluate(model, table_of(session, first=1)).cases == cases


def test_the_latest_item_comes_back_only_with_keep_reloads():
    for keep_reloads in (False, True):
        listed = train(table_of("a a a b"), keep_reloads=keep_reloads).recommend(["b", "a"]).items
        assert ("a" in [item.item_id for item in listed]) == keep_reloads


def test_a_target_that_training_never_saw_is_a_counted_miss():
    result = nextitem.evaluate(train(table_of("a b")), table_of("a b", "a x", "x y", "x b", first=1))
    assert (result.cases, result.unknown_targets, result.fallback, result.metrics["hr@20"]) == (4, 0.5, 0.5, 0.5)


def test_sessions_that_were_trained_on_are_skipped():
    model = train(table_of("a b", "b c"))
    result = nextitem.evaluate(model, table_of("a b", "b a", "a b"))
    assert (result.skipped_sessions, result.cases) == (1, 2)
    with pytest.raises(NextItemError, match="trained on 2 of"):
        nextitem.evaluate(model, table_of("a b", "b c"))


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_metrics_recomputed_from_recommend_equal_evaluate(shop, exclude_seen):
    model, log = nextitem.load(shop / "shop.nxt"), nextitem.read(shop / "next_week.csv").take(np.arange(60))
    ranks = []
    for row in rows_of(log.sessions):
        session = log.ids.items.decode(np.array(row))
        for end in range(1, len(session)):
            if session[end] != session[end - 1]:
                listed = [item.item_id for item in model.recommend(session[:end], exclude_seen=exclude_seen).items]
                ranks.append(listed.index(session[end]) + 1 if session[end] in listed else math.inf)
    plain = replace(log, sessions=replace(log.sessions, times=None, event_types=None))
    metrics = nextitem.evaluate(model, plain, exclude_seen=exclude_seen).metrics
    for k in (5, 10, 20):
        assert metrics[f"hr@{k}"] == pytest.approx(np.mean([rank <= k for rank in ranks]))
        assert metrics[f"mrr@{k}"] == pytest.approx(np.mean([(rank <= k) / rank for rank in ranks]))
        assert metrics[f"ndcg@{k}"] == pytest.approx(np.mean([(rank <= k) / math.log2(rank + 1) for rank in ranks]))


def test_the_ranks_written_out_average_to_the_summary(cli, shop, tmp_path):
    result = cli("evaluate", shop / "shop.nxt", shop / "next_week.csv", "--ranks", tmp_path / "r.csv", "--json").json
    ranks = [float(row["rank"] or "inf") for row in csv.DictReader((tmp_path / "r.csv").read_text().splitlines())]
    assert (len(ranks), np.mean(1 / np.array(ranks))) == pytest.approx((result["cases"], result["metrics"]["mrr@20"]))
    low, high = result["intervals"]["hr@20"]
    assert low < result["metrics"]["hr@20"] < high


def test_constant_scores_give_chance_and_nan_an_error():
    items = np.random.default_rng(0).integers(200, size=(5000, 2))
    cases, counts = Cases.of(sessions_of(items), True), np.ones(200, int)
    ranks = rank_targets(Ranker(Constant(200, 1), counts, True), cases, Rules()).ranks
    assert (ranks > 0).mean() == pytest.approx(0.1, abs=0.015)
    with pytest.raises(NextItemError, match="not a number"):
        rank_targets(Ranker(Constant(200, math.nan), counts, True), cases, Rules())


def test_intervals_resample_whole_sessions():
    values = np.random.default_rng(0).integers(2, size=400).astype(float)
    [(low, high)] = intervals([values.repeat(25)], np.arange(400).repeat(25))
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)


def test_a_split_stops_training_at_the_date_whatever_comes_later():
    def events(later_item):
        times = ["01T10:00", "01T10:01", "01T23:59", "02T00:01", "02T09:00", "02T09:01"]
        items = ["a", "b", "b", later_item, "a", later_item]
        return pa.table({"session": [1, 1, 2, 2, 3, 3], "item": items, "time": [f"2026-03-{time}" for time in times]})

    for later_item in "cd":
        older, newer, warnings = nextitem.split(events(later_item), at="2026-03-02")
        assert (older.ids.items.ids, rows_of(older.sessions)) == (["a", "b"], [[0, 1], [1]])
        assert newer.session_ids.tolist() == ["3"]
        assert "short" in warnings[0]


def test_memory_is_flat_however_many_cases_meet_300_000_items():
    network = model_class("fpmc")(model_class("fpmc").Config.parse({"dim": 2}), Sizes(300_000))
    ranker, peaks = Ranker(scorer_class("fpmc")(network, {}), np.ones(300_000, int), True), []
    blocks = ranker.scorer.blocks(sessions_of([[1]] * 100).whole().queries(1))
    assert max(ranker.scorer.logits(block).matrix.numel() for _, block in blocks) <= 8_000_000
    ranker = replace(ranker, scorer=scorer_class("recent").restore(nextitem.core.scorer.State(), ModelConfig()))
    for count in (100, 3000, 30_000):
        cases = Cases.of(sessions_of(np.random.default_rng(0).integers(300_000, size=(count, 2))), True)
        tracemalloc.start()
        rank_targets(ranker, cases, Rules())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]
