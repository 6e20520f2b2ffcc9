"""What each part of `auto` adds, and how its ranker compares with boosted trees, on one dataset's validation sessions.

    python -m benchmarks.auto_parts tmall      (the trees need `pip install lightgbm catboost`)

The sources are fitted once. Each row then trains a ranker of its own without the features and the candidates of what it
leaves out. A quarter of the held-out sessions is scored.
"""

import sys
from dataclasses import replace

import numpy as np

import nextitem
from benchmarks.processes import HOME
from benchmarks.record import Result
from benchmarks.timing import latency, seconds_of
from nextitem.core.ragged import lengths_of, offsets_of, row_of, spans
from nextitem.core.scorer import Run, TrainingData
from nextitem.evaluation.metrics import MISS, gains
from nextitem.evaluation.result import cases_of
from nextitem.evaluation.split import split_newest
from nextitem.neural.listwise import Lists
from nextitem.rerank.config import AutoConfig
from nextitem.rerank.features import Evidence
from nextitem.rerank.judge import Judge
from nextitem.rerank.learning import collect
from nextitem.rerank.panel import Panel
from nextitem.rerank.sources import MAIN, SOURCES

_LEFT_OUT = {
    "everything": [],
    "without gru4rec": ["gru4rec"],
    "without vstan": ["vstan"],
    "without covisit and the transition counts": ["covisit", "links"],
    "without the session's own items": ["recent", "visits"],
    "without popularity": ["trending", "item", "latest item"],
}
_TREE_CASES = 6000


class Study:
    def __init__(self, panel, data):
        cases = data.validation
        scored, repeats = cases.prefixes.rows % 4 == 0, cases.prefixes.sessions.repeats()[cases.prefixes.ends]
        self.sources = list(panel.sources)
        self.training = collect(panel, data, cases[~scored], Run())
        self.scored = {
            kind: collect(panel, data, cases[scored & chosen], Run())
            for kind, chosen in (("repeat", repeats), ("new", ~repeats))
        }

    def lists(self, examples, left_out=(), count=None):
        """Those that still hold their target."""
        offsets, features, places = examples.lists
        bits = sum(1 << bit for bit, name in enumerate(self.sources) if name not in left_out)
        proposed, targets = examples.proposers & bits > 0, offsets[:-1] + places
        cases = np.flatnonzero(proposed[targets])[:count]
        bounds, pairs = spans(offsets[cases], offsets[cases + 1])
        kept, pairs = offsets_of(proposed[pairs])[bounds], pairs[proposed[pairs]]
        columns = np.flatnonzero(~np.isin(examples.blocks, left_out))
        return Lists(kept, features[pairs].take(columns, 1), pairs.searchsorted(targets[cases]) - kept[:-1])

    def network(self, left_out=(), count=None):
        blocks = [name for name in self.training.blocks if name not in left_out]
        return Judge.fit(self.lists(self.training, left_out, count), blocks, [], AutoConfig().ranker_epochs, Run())

    def metrics(self, score, left_out=()):
        totals = {}
        for kind, examples in self.scored.items():
            offsets, features, places = self.lists(examples, left_out)
            scores = score(features.astype(np.float32))
            ranks = np.add.reduceat(scores >= scores[offsets[:-1] + places].repeat(lengths_of(offsets)), offsets[:-1])
            totals[kind] = np.pad(ranks, (0, examples.cases - len(ranks)), constant_values=MISS)
        totals["all"] = np.concatenate(list(totals.values()))
        return {
            kind: {"cases": len(ranks)} | {name: float(gains(ranks, name).mean()) for name in ("hr@20", "mrr@20")}
            for kind, ranks in totals.items()
        }

    def main_alone(self):
        column = self.training.blocks.index(MAIN)  # its rank
        return self.metrics(lambda features: -features[:, column])


def compare_rankers(study):
    """All get the same few cases, since trees train slowly. A query has 100 candidates."""
    from catboost import CatBoostRanker
    from lightgbm import LGBMRanker

    offsets, features, places = study.lists(study.training, count=_TREE_CASES)
    features, labels = features.astype(np.float32), np.zeros(len(features))
    labels[offsets[:-1] + places] = 1

    def lightgbm():
        model = LGBMRanker(n_estimators=200, num_leaves=63, learning_rate=0.04, min_child_samples=200, verbose=-1)
        return model.fit(features, labels, group=lengths_of(offsets)).booster_.predict

    def catboost():
        model = CatBoostRanker(200, 0.1, 6, loss_function="QuerySoftMax", verbose=0, allow_writing_files=False)
        return model.fit(features, labels, group_id=row_of(offsets)).predict

    queries, figures = np.split(features[:50_000], 500), {}
    for name, fit in {
        "network": lambda: study.network(count=_TREE_CASES),
        "lightgbm": lightgbm,
        "catboost": catboost,
    }.items():
        fitted = []
        seconds = seconds_of(lambda fit=fit, fitted=fitted: fitted.append(fit()))
        figures[name] = {"training_seconds": seconds} | latency(fitted[0], queries) | study.metrics(fitted[0])["all"]
    return figures


def main(dataset):
    older, newer, _ = split_newest(nextitem.read(dataset), 0.15, 60_000)
    data = TrainingData(older.sessions, older.ids.sizes, True, cases_of(newer, older.ids, True))

    def fitted(name, weight):
        return SOURCES[name].scorer.fit(data, AutoConfig.parse({"scl.weight": weight}).of_source(name), Run())

    sources = {name: fitted(name, 1) for name, source in SOURCES.items() if source.applies(data)}
    panel = Panel(sources, Evidence.of(data), AutoConfig().candidates)
    study = Study(panel, data)
    parts = {row: study.metrics(study.network(names), names) for row, names in _LEFT_OUT.items()}
    parts["attention alone"], rankers = study.main_alone(), compare_rankers(study)
    study = Study(replace(panel, sources=sources | {MAIN: fitted(MAIN, 0)}), data)
    parts |= {"without SCL": study.metrics(study.network()), "attention alone, without SCL": study.main_alone()}
    command = f"python -m benchmarks.auto_parts {dataset}"
    Result({"parts": parts, "rankers": rankers}).save(f"auto-parts-{dataset}", HOME / "results", command)


if __name__ == "__main__":
    main(sys.argv[1])
