"""Training the ranker on sessions that the sources have not seen, and deciding which sources to keep."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextitem.core.ragged import lengths_of, offsets_of, row_of, spans
from nextitem.core.ranker import Rules, allowed_for
from nextitem.core.scorer import Run, TrainingData
from nextitem.core.sessions import Cases, Queries
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.metrics import MISS, gains
from nextitem.neural.listwise import Lists
from nextitem.rerank.features import joined
from nextitem.rerank.judge import Judge
from nextitem.rerank.panel import Panel
from nextitem.rerank.sources import MAIN, SOURCES

_CHUNK_CASES = 2048
_SPARED_EVERY = 6
_BARE_SHARE = 0.2
_GAIN_A_COST = 0.003  # in log-likelihood: what pays for as much time as the main network takes
_MISSED_CHANCE = 0.002  # the probability that a target outside the candidates is credited with
_SCORED_PAIRS = 50_000


class Examples(NamedTuple):
    """The cases whose target was among their candidates."""

    lists: Lists
    proposers: np.ndarray  # [pairs]
    blocks: list[str]  # [columns]
    cases: int  # with the others


def is_spared(cases: Cases) -> np.ndarray:
    """Whole sessions are kept from the ranker, to choose sources on and to report."""
    return cases.prefixes.rows % _SPARED_EVERY == 0


def collect(panel: Panel, data: TrainingData, cases: Cases, run: Run, bare_share: float = 0.0) -> Examples:
    """A request may come without times, event types or a user, so a share of the cases is shown that way too."""
    random, started, done = np.random.default_rng(run.seed), time.monotonic(), 0
    lengths, places, proposers = ([np.empty(0, int)] for _ in range(3))
    blocks: list[str] = []
    features, filled = np.empty((0, 0), np.float16), 0
    with run.progress.task("Gathering candidates", len(cases)) as advance:
        for chosen, queries in _variants(cases, panel.network.config.max_length, bare_share, random):
            allowed = allowed_for(chosen.prefixes, Rules(exclude_seen=data.target is not None), data.keep_reloads)
            for rows, pool, parts in panel.consider(queries, allowed):
                hits = np.flatnonzero(pool.items == chosen.targets[rows].repeat(lengths_of(pool.offsets)))
                found = row_of(pool.offsets)[hits]
                offsets, pairs = spans(pool.offsets[found], pool.offsets[found + 1])
                if not blocks:  # only the pages that get written take up memory
                    blocks = [name for name, part in parts.items() for _ in range(part.shape[1])]
                    widest = sum(getattr(panel.counts, name) for name in panel.sources)
                    features = np.empty((len(cases) * widest, len(blocks)), np.float16)
                features[filled : filled + len(pairs)] = joined(parts)[pairs]
                filled += len(pairs)
                lengths.append(lengths_of(offsets))
                places.append(hits - pool.offsets[found])
                proposers.append(pool.proposers[pairs])
            done += len(chosen)
            advance(len(chosen))
            if run.spent_since(started) >= 1:
                break
    lists = Lists(offsets_of(np.concatenate(lengths)), features[:filled], np.concatenate(places))
    return Examples(lists, np.concatenate(proposers), blocks, done)


def _variants(
    cases: Cases, max_length: int, bare_share: float, random: np.random.Generator
) -> Iterator[tuple[Cases, Queries]]:
    for chunk in np.array_split(random.permutation(len(cases)), 1 + len(cases) // _CHUNK_CASES):
        for bare, part in zip((True, False), np.split(chunk, [int(bare_share * len(chunk))]), strict=True):
            queries = cases[part].prefixes.queries(max_length)
            if bare:
                users = np.where(random.random(len(part)) < 0.5, np.int32(UNKNOWN), queries.users)
                queries = replace(queries, users=users, times=None, event_types=None, started_at=None, asked_at=None)
            yield cases[part], queries


def learn(panel: Panel, data: TrainingData, epochs: int, run: Run) -> tuple[Judge, dict[str, float], float] | None:
    """The ranker; the gain from each source, of which it keeps those that pay; and its NDCG@20.

    None where hardly a target was among the candidates.
    """
    assert data.validation is not None
    spared = is_spared(data.validation)
    checking = collect(panel, data, data.validation[spared], run.share(0.15))
    training = collect(panel, data, data.validation[~spared], run.share(0.5), _BARE_SHARE)
    if not len(training.lists.targets) or not len(checking.lists.targets):
        return None
    optional = sorted((name for name in panel.sources if name != MAIN), key=lambda name: -SOURCES[name].cost)
    judge = Judge.fit(training.lists, training.blocks, optional, epochs, run.share(0.8))

    dropped: list[str] = []
    best, added = quality(judge, checking, list(panel.sources), dropped), {}
    for name in optional:
        without = quality(judge, checking, list(panel.sources), [*dropped, name])
        added[name] = best.log_likelihood - without.log_likelihood
        if SOURCES[name].cost and added[name] < _GAIN_A_COST * SOURCES[name].cost:
            best, dropped = without, [*dropped, name]
    return judge.without(dropped)[0], added, best.ndcg


class Quality(NamedTuple):
    ndcg: float  # at 20
    log_likelihood: float  # of the targets, which tells small differences from chance far sooner than ranks do


def quality(judge: Judge, examples: Examples, sources: list[str], dropped: list[str]) -> Quality:
    """Without the opinions and the candidates of the `dropped` sources."""
    judge, columns = judge.without(dropped)
    offsets, features, places = examples.lists
    parts = np.array_split(features, 1 + len(features) // _SCORED_PAIRS)
    scores = np.concatenate([judge(part[:, columns].astype(np.float32)) for part in parts])
    proposed = examples.proposers & sum(1 << bit for bit, name in enumerate(sources) if name not in dropped) > 0
    targets = offsets[:-1] + places
    leads = scores - scores[targets].repeat(lengths_of(offsets))
    ranks = np.where(proposed[targets], np.add.reduceat(proposed & (leads >= 0), offsets[:-1]), MISS)
    chances = proposed[targets] / np.add.reduceat(proposed * np.exp(leads.clip(max=50)), offsets[:-1]).clip(1)
    totals = gains(ranks, "ndcg@20").sum(), np.log1p(chances / _MISSED_CHANCE).sum()
    return Quality(*(float(total / examples.cases) for total in totals))
