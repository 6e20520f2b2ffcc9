"""What every model must do, ours or yours. `check_model("my_model")` raises an AssertionError at the first breach."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from nextitem.core.log import Ids, Log
from nextitem.core.ragged import offsets_of, row_of
from nextitem.core.ranker import Answers, Rules
from nextitem.core.ranking import Allowed
from nextitem.core.scorer import Run
from nextitem.core.sessions import MICROSECONDS_A_DAY, Sessions
from nextitem.core.vocabulary import UNKNOWN, Vocabulary
from nextitem.evaluation.result import cases_of, measure
from nextitem.recommender import Recommender, load
from nextitem.registry import scorer_class
from nextitem.workflow.plan import make_plan
from nextitem.workflow.training import follow_plan

_NOISE_ITEMS, _CYCLE_ITEMS, _USERS = 200, 40, 30


def check_model(name: str, *, learns_order: bool = True, device: str = "cpu", **settings: Any) -> None:
    """Trains the model on a few small logs. `learns_order=False` excuses one that is blind to what follows what."""
    contract = Contract(name, settings, device)
    contract.check_on_noise()
    contract.check_on_odd_logs()
    if learns_order:
        contract.check_on_a_cycle()


class Contract:
    def __init__(self, name: str, settings: dict[str, Any], device: str = "cpu") -> None:
        self._name, self._settings, self._device = name, settings, device

    def check_on_noise(self) -> None:
        random = np.random.default_rng(0)
        log, later = (
            _log([random.integers(_NOISE_ITEMS, size=random.integers(2, 8)) for _ in range(count)], first_day)
            for count, first_day in ((300, 0), (400, 100))
        )
        model = self._train(log, epochs=2)
        _sees_no_target(model, later)
        _ignores_the_batch(model, later)
        _scores_as_it_ranks(model, later)
        _obeys_rules(model, later)
        _answers_odd_requests(model)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            model.save(Path(folder, "model.nxt"))
            _same(_answers(load(Path(folder, "model.nxt")), later), _answers(model, later), "after saving and loading")
        if self._device == "cpu":  # a GPU adds in no fixed order
            _same(_answers(self._train(log, epochs=2), later), _answers(model, later), "with the same seed")

    def check_on_odd_logs(self) -> None:
        """Sessions of two events, an item with no edges, one case more than a batch, no times, and a single session."""
        pairs = _log([[99], *([item % 7, 7 + item % 5] for item in range(37))])
        untimed = replace(pairs, sessions=replace(pairs.sessions, times=None))
        for log in (untimed, _log([[0, 1]])):
            model = self._train(log, epochs=1, keep_reloads=False)
            for item in model.ids.items.ids:
                listed = model.recommend([item], k=100, user="0").items
                assert len(listed) == len(model.ids.items) - 1, "every item but the latest is to be listed"
                assert np.isfinite([entry.score for entry in listed]).all(), "scores are to be finite"

    def check_on_a_cycle(self) -> None:
        random = np.random.default_rng(0)
        log, later = (
            _log([(random.integers(_CYCLE_ITEMS) + np.arange(3)) % _CYCLE_ITEMS for _ in range(count)], first_day)
            for count, first_day in ((700, 0), (100, 100))
        )
        model = self._train(log, epochs=4, keep_reloads=False)
        hit_rate = measure(model.ranker, later, cases_of(later, model.ids, False), Rules()).metrics["hr@5"]
        assert hit_rate > 0.95, f"a fixed cycle is to be learned, but HR@5 is {hit_rate:.1%}"

    def _train(self, log: Log, epochs: int, keep_reloads: bool = True) -> Recommender:
        brief = {"epochs": epochs} if "epochs" in scorer_class(self._name).Config.model_fields else {}
        plan = make_plan(None, {"model": self._name, "keep_reloads": keep_reloads}, brief | self._settings)
        return follow_plan(plan, log, Run(device=self._device))


def _sees_no_target(model: Recommender, later: Log) -> None:
    cases = cases_of(later, model.ids, True)
    chance = 20 / _NOISE_ITEMS
    for rules in (Rules(), Rules(later_history=True)):
        hit_rate = measure(model.ranker, later, cases, rules).metrics["hr@20"]
        assert abs(hit_rate - chance) < 0.03, f"HR@20 on noise is {hit_rate:.1%}, and chance is {chance:.1%}: a leak?"


def _ignores_the_batch(model: Recommender, later: Log) -> None:
    prefixes = cases_of(later, model.ids, True).prefixes
    whole = model.ranker.rank(prefixes, 10, Rules())
    shuffled = np.random.default_rng(0).permutation(len(prefixes))
    groups = [shuffled[:512], shuffled[:7], *shuffled[:6, None]]
    with ThreadPoolExecutor(2) as pool:
        parts = pool.map(lambda rows: model.ranker.rank(prefixes[rows], 10, Rules()), groups)
        for rows, part in zip(groups, parts, strict=True):
            _same(part, Answers(*(column[rows] for column in whole)), f"in a batch of {len(rows)}")


def _scores_as_it_ranks(model: Recommender, later: Log) -> None:
    scorer = model.ranker.scorer
    queries = later.sessions_in(model.ids).whole()[:50].queries(scorer.config.max_length)
    best = scorer.top_k(queries, 10, Allowed.everything(len(queries)))
    listed = best.items != UNKNOWN
    scores = scorer.score(queries, np.maximum(best.items, 0))
    assert_allclose(scores[listed], best.scores[listed], 1e-3, 1e-4, err_msg="score() is to agree with top_k()")


def _obeys_rules(model: Recommender, later: Log) -> None:
    prefixes = later.sessions_in(model.ids).whole()[:20]
    for allowed in (0, 2, 50):
        mask = np.arange(len(model.ids.items)) >= len(model.ids.items) - allowed
        items = model.ranker.rank(prefixes, 10, Rules(mask=mask)).items
        assert ((items != UNKNOWN).sum(1) == min(allowed, 10)).all(), "k items are to come back whenever k qualify"
        assert mask[items[items != UNKNOWN]].all(), "only allowed items are to come back"


def _answers_odd_requests(model: Recommender) -> None:
    ids = model.ids.items.ids
    for session in ([], ["?"], [ids[0], "?"]):
        answer = model.recommend(session, k=5)
        assert len(answer.items) == 5, "k items are to come back"
        assert answer.unknown == session[-1:], "unknown items are to be listed"
        assert ids[0] in session or answer.fallback, "the fallback is to be named"
    assert model.recommend(ids[:3], user="?") == model.recommend(ids[:3]), "an unknown user is to count as none"
    everything = [entry.item_id for entry in model.recommend(ids[:3], k=1000).items]
    assert sorted(everything) == sorted(ids), "a large k is to give every item once"
    assert not any(entry.seen for entry in model.recommend(ids[:30], exclude_seen=True).items)
    endless, window = ids * 5, model.ranker.scorer.config.max_length
    latest = [entry[:2] for entry in model.recommend(endless[-window:]).items]
    assert [entry[:2] for entry in model.recommend(endless).items] == latest, "only max_length events are to count"


def _answers(model: Recommender, later: Log) -> Answers:
    return model.ranker.rank(later.sessions_in(model.ids).whole()[:100], 10, Rules())


def _same(answers: Answers, expected: Answers, when: str) -> None:
    """Rounding may swap two items whose scores are all but equal."""
    message = f"the ranking is to be the same {when}"
    assert_allclose(answers.scores, expected.scores, 1e-3, 1e-4, err_msg=message)
    gaps = np.abs(np.diff(expected.scores, axis=1, prepend=np.inf, append=expected.scores[:, -1:]))
    clear = np.minimum(gaps[:, :-1], gaps[:, 1:]) > 1e-3
    assert_array_equal(answers.items[clear], expected.items[clear], message)


def _log(rows: Sequence[Any], first_day: int = 0) -> Log:
    """Sessions an hour apart, whose users take turns."""
    offsets, items = offsets_of(np.array([len(row) for row in rows])), np.concatenate(rows).astype(np.int32)
    times = first_day * MICROSECONDS_A_DAY + row_of(offsets) * (MICROSECONDS_A_DAY // 24) + np.arange(len(items))
    sessions = Sessions(offsets, items, np.arange(len(rows), dtype=np.int32) % _USERS, times)
    ids = Ids(*(Vocabulary(list(map(str, range(count)))) for count in (items.max() + 1, _USERS)))
    names = np.array([f"{first_day}-{number}" for number in range(len(rows))], object)
    return Log(sessions, ids, names).take(np.arange(len(rows)))
