"""The default model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nextitem.core.capacity import Need
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.ranking import Allowed, Ranking
from nextitem.core.results import Explanation
from nextitem.core.scorer import Run, Scorer, Sizes, State, TrainingData
from nextitem.core.sessions import Cases, Queries
from nextitem.counting.content import Content
from nextitem.evaluation.metrics import gains, rank_targets
from nextitem.neural.scorer import NetworkScorer
from nextitem.rerank import reasons
from nextitem.rerank.blend import SHARES, UNTESTED_SHARE, Blend
from nextitem.rerank.config import AutoConfig
from nextitem.rerank.features import Evidence, joined
from nextitem.rerank.judge import Judge
from nextitem.rerank.learning import is_spared, learn
from nextitem.rerank.panel import Panel, select
from nextitem.rerank.sources import CONTENT, MAIN, SOURCES

_SINGLES = (MAIN, "gru4rec", "dtc", "vstan", "covisit")
_UNTESTED_SINGLES = ("covisit", "vstan", MAIN)  # a log too short to hold anything out is too short for a network
_BELOW_CANDIDATES = 100.0
_COMPARED_CASES = 5000
_NETWORK_CASES = 200  # held-out cases of a log on which a network mostly beats plain counts
_NOISE = 0.2  # about the deviation of the difference between two good models' NDCG@20 on one case


@dataclass(frozen=True, eq=False)
class Auto(Scorer):
    """A learned ranker over the candidates of a network, similar sessions, counts and the user's history.

    The sources learn the older sessions, and the ranker learns on the newest how far to trust each. Sources that add
    too little for their time are dropped. Where the ranker has too few cases, or loses, the best source answers alone.
    """

    Config = AutoConfig
    explains = True
    learns_held_out = True
    learns_target = True
    config: AutoConfig
    panel: Panel
    judge: Judge | None
    facts: dict[str, Any]

    @classmethod
    def fit(cls, data: TrainingData, config: AutoConfig, run: Run) -> Self:
        names = [name for name, source in SOURCES.items() if getattr(config.candidates, name) and source.applies(data)]
        newest = data.newest(config.max_events)
        sources, evidence, networks = {}, Evidence.of(newest), run.share(0.7)
        for name in names:
            share = networks if name == names[-1] else networks.share(0.6)
            sources[name] = SOURCES[name].scorer.fit(_given(name, data, newest), config.of_source(name), share)
        return cls.assemble(Panel(sources, evidence, config.candidates), data, config, run)

    @classmethod
    def need(cls, config: AutoConfig, sizes: Sizes, events: int) -> Need:
        newest, own = min(events, config.max_events), Evidence.need(min(events, config.max_events))
        parts = [
            source.scorer.need(config.of_source(name), sizes, events if source.takes_all else newest)
            for name, source in SOURCES.items()
            if name in (MAIN, "vstan", "covisit") and getattr(config.candidates, name)
        ]
        file = sum(part.file for part in (own, *parts))
        return Need(file + max(part.memory for part in (own, *parts)), file)

    @classmethod
    def assemble(cls, panel: Panel, data: TrainingData, config: AutoConfig, run: Run) -> Self:
        """The model over sources that were fitted on `data`, whose validation cases they have not learned."""
        simplest = next(name for name in _UNTESTED_SINGLES if name in panel.sources)
        if data.validation is None:
            return cls._alone(simplest, panel, config, data, "there are no held-out sessions to train a ranker on")
        count = len(np.unique(data.validation.prefixes.ends))  # a target's cases come several times
        enough = count >= config.least_cases
        cases = data.validation.sample(_COMPARED_CASES)
        singles = {name: _quality(panel.sources[name], data, cases) for name in _SINGLES if name in panel.sources}
        favourite = MAIN if count >= _NETWORK_CASES else simplest
        singles[favourite] += _NOISE / np.sqrt(len(cases))  # a lead over it that is within chance is not enough
        single = max(singles, key=singles.__getitem__)
        if not enough:
            return cls._alone(single, panel, config, data, f"{count:,} held-out cases are too few to train a ranker on")
        learned = learn(panel, data, config.ranker_epochs, run)
        spared = data.validation[is_spared(data.validation)]
        bar = _quality(panel.sources[single], data, spared) - _NOISE / np.sqrt(max(len(spared), 1))
        if learned is None or learned[2] < bar:
            return cls._alone(single, panel, config, data, "the ranker did worse on validation data")
        judge, added, _ = learned
        kept = {name: source for name, source in panel.sources.items() if name in judge.blocks}
        summary = f"A ranker combines {', '.join(kept)}."
        if dropped := [name for name in panel.sources if name not in kept]:
            summary += f" Dropped for adding too little: {', '.join(dropped)}."
        return cls(config, replace(panel, sources=kept), judge, {"summary": summary, "gains": added})

    @classmethod
    def _alone(cls, name: str, panel: Panel, config: AutoConfig, data: TrainingData, reason: str) -> Self:
        wanted = (name, MAIN, CONTENT)  # MAIN gives reasons
        kept = {key: source for key, source in panel.sources.items() if key in wanted}
        facts = {"summary": f"auto fell back to the best single model, {name}: {reason}.", "single": name}
        alone = cls(config, replace(panel, sources=kept), None, facts)
        return alone._with_content(data) if CONTENT in kept else alone

    def _with_content(self, data: TrainingData) -> Any:
        """A single model that is blended with the content source as far as validation data favours that."""

        def blended(share: float) -> Auto:
            summary = self.facts["summary"] + (f" Attributes make up {share:.0%} of its scores." if share else "")
            return replace(self, facts=self.facts | {"summary": summary, "content": {"share": share}})

        if data.validation is None:
            return blended(UNTESTED_SHARE)
        cases = data.validation.sample(_COMPARED_CASES)
        return max(map(blended, SHARES), key=lambda model: _quality(model, data, cases))

    def update(self, data: TrainingData, known_sessions: int, run: Run) -> Self:
        return self.updater()(data, known_sessions, run)

    def updater(self) -> Callable[[TrainingData, int, Run], Self]:
        model, config, judge, facts, kinds = type(self), self.config, self.judge, self.facts, self.panel.evidence.kinds
        updaters = {name: source.updater() for name, source in self.panel.sources.items()}

        def update(data: TrainingData, known_sessions: int, run: Run) -> Any:
            newest = data.newest(config.max_events)
            sources: dict[str, Scorer] = {}
            evidence = Evidence.of(newest, kinds)
            for name, updated in updaters.items():
                own, share = _given(name, data, newest), run if len(sources) == len(updaters) - 1 else run.share(0.5)
                sources[name] = updated(own, max(known_sessions - len(data.sessions) + len(own.sessions), 0), share)
            return model(config, Panel(sources, evidence, config.candidates), judge, facts)

        return update

    def forget(self, data: TrainingData, users: np.ndarray, run: Run) -> Self:
        panel, newest = self.panel, data.newest(self.config.max_events)
        sources = {name: each.forget(_given(name, data, newest), users, run) for name, each in panel.sources.items()}
        return replace(self, panel=replace(panel, sources=sources, evidence=Evidence.of(newest, panel.evidence.kinds)))

    @property
    def approximate(self) -> bool:
        return self.panel.network.approximate and self.facts.get("single", MAIN) == MAIN

    @property
    def item_vectors(self) -> np.ndarray:
        return self.panel.vectors

    def unlearned(self, cases: Cases) -> Cases:
        return cases if self.judge is None else cases[is_spared(cases)]

    @property
    def notes(self) -> dict[str, Any]:
        return self.panel.network.notes | {"sources": list(self.panel.sources)} | self.facts

    @cached_property
    def _blend(self) -> Blend | None:
        content, share = self.panel.sources.get(CONTENT), self.facts.get("content", {}).get("share", 0.0)
        if not isinstance(content, Content) or not (share or content.has_new_items):
            return None
        logits = self.judge is not None or isinstance(self.panel.sources[self.facts["single"]], NetworkScorer)
        return Blend(content, self._from_events, logits, share)

    @property
    def offers_new_items(self) -> bool:
        return CONTENT in self.panel.sources

    def restocked(self, data: TrainingData) -> Self:
        data = data.newest(self.config.max_events)
        content = self.panel.sources[CONTENT].update(data, len(data.sessions), Run())
        return replace(self, panel=replace(self.panel, sources=self.panel.sources | {CONTENT: content}))

    def top_k(self, queries: Queries, k: int, allowed: Allowed) -> Ranking:
        return (self._from_events if self._blend is None else self._blend.top_k)(queries, k, allowed)

    def _from_events(self, queries: Queries, k: int, allowed: Allowed) -> Ranking:
        if self.judge is None:
            return self.panel.sources[self.facts["single"]].top_k(queries, k, allowed)
        best, free = Ranking.empty(len(queries), k), Allowed.everything(len(queries))
        for rows, pool, blocks in self.panel.consider(queries, allowed, depth=k):
            select(best, free, rows, pool.offsets, pool.items, self.judge(joined(blocks)))
            if k > self.config.candidates.attention:
                _continue_lists(best, rows, pool.main)
        if "userpop" in self.panel.sources and len(empty := np.flatnonzero(queries.lengths == 0)):
            own = self.panel.sources["userpop"].top_k(queries.take(empty), k, allowed.take(empty))
            best.items[empty], best.scores[empty] = own
        return best

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        if self._blend is not None:
            return self._blend.score(queries, candidates)
        if self.judge is None:
            return self.panel.sources[self.facts["single"]].score(queries, candidates)
        scores = np.zeros(candidates.shape, np.float32)
        if "userpop" in self.panel.sources:
            scores = self.panel.sources["userpop"].score(queries, candidates)
        for rows, _, blocks in self.panel.consider(queries, Allowed.everything(len(queries)), given=candidates):
            scores[rows] = self.judge(joined(blocks)).reshape(len(rows), -1)
        return scores

    def explain(self, query: Queries, items: np.ndarray, name_of: Callable[[int], str]) -> list[Explanation]:
        if not len(query.items):
            return [Explanation(["in this user's history, or popular"], {}) for _ in items]
        if self._blend is None:
            return reasons.explain(self.panel, self.judge, query, items, name_of)
        return reasons.explain_blend(self._blend, self.panel, self.judge, query, items, name_of)

    def state(self) -> State:
        sources = State(parts={name: source.state() for name, source in self.panel.sources.items()})
        parts = {"sources": sources, "evidence": self.panel.evidence.state()}
        return State(self.facts, parts=parts if self.judge is None else parts | {"judge": self.judge.state()})

    @classmethod
    def restore(cls, state: State, config: AutoConfig) -> Self:
        stored = state.parts["sources"].parts
        sources = {name: SOURCES[name].scorer.restore(part, config.of_source(name)) for name, part in stored.items()}
        panel = Panel(sources, Evidence.restore(state.parts["evidence"]), config.candidates)
        return cls(config, panel, Judge.restore(state.parts["judge"]) if "judge" in state.parts else None, state.values)


def _given(name: str, whole: TrainingData, newest: TrainingData) -> TrainingData:
    return whole if SOURCES[name].takes_all else newest


def _quality(scorer: Scorer, data: TrainingData, cases: Cases) -> float:
    rules = Rules(exclude_seen=data.target is not None)
    ranks = rank_targets(Ranker(scorer, data.item_counts, data.keep_reloads), cases, rules).ranks
    return float(gains(ranks, "ndcg@20").sum() / max(len(ranks), 1))


def _continue_lists(best: Ranking, rows: np.ndarray, main: Ranking) -> None:
    """A list longer than its candidates goes on in the network's order, so that its head does not depend on k."""
    for row, items, scores in zip(rows, *main, strict=True):
        count = int(np.isfinite(best.scores[row]).sum())
        further = np.flatnonzero(np.isfinite(scores) & ~np.isin(items, best.items[row]))[: best.items.shape[1] - count]
        places = slice(count, count + len(further))
        best.items[row, places], best.scores[row, places] = items[further], scores[further] - _BELOW_CANDIDATES
