"""No model that knows the user sees its target, a later event or a held-out session."""

from dataclasses import replace

import numpy as np
import pytest

from nextitem.core.history import UserHistory
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.scorer import Run, Sizes, TrainingData
from nextitem.core.sessions import Cases
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.metrics import means, rank_targets
from nextitem.registry import scorer_class
from tests.core.builders import random_sessions, rows_of, sessions_of, split
from tests.neural import user_oracles as oracle
from tests.neural.user_oracles import ITEMS

MODELS = [("dtc", {}), ("dtc", {"preset": "best"}), ("dtc", {"preset": "paper"})]
MODELS += [(name, {}) for name in ("coco", "insert", "hgru4rec", "iirnn")]
every_model = pytest.mark.parametrize(("name", "settings"), MODELS)


def fit(name, data, *settings):
    model = scorer_class(name)
    return model.fit(data, model.Config.parse(*settings), Run(device="cpu"))


@every_model
@pytest.mark.parametrize("timed", [True, False])
def test_the_target_and_all_that_follows_it_change_nothing(name, settings, timed):
    data, later = oracle.training_data(timed), oracle.later_sessions(timed, count=30)
    ranker, rules = oracle.ranker_of(name, oracle.network_for(name, data, **settings), data), Rules(later_history=True)
    positions = later.target_positions(keep_reloads=True)
    together = ranker.rank(later.before(positions), ITEMS, rules)
    for case in range(0, len(positions), 15):
        position = positions[case : case + 1]
        changed = replace(later, items=(later.items + (np.arange(len(later.items)) >= position)) % ITEMS)
        alone = ranker.rank(changed.before(position), ITEMS, rules)
        np.testing.assert_allclose(alone.scores[0], together.scores[case], atol=1e-3)


@every_model
def test_held_out_sessions_leave_the_weights_alone(name, settings):
    data = oracle.training_data()
    first, second = (
        fit(
            name, replace(data, validation=Cases.of(random_sessions(seed, 20), True)), settings, {"epochs": 1, "dim": 6}
        )
        for seed in (1, 2)
    )
    for key, array in first.state().arrays.items():
        if ".calibration." not in key:  # the one part that is meant to be fitted on validation cases
            np.testing.assert_array_equal(array, second.state().arrays[key])


@every_model
def test_noise_is_predicted_at_chance(name, settings):
    random, items = np.random.default_rng(0), 200
    training, later = (
        sessions_of(
            [random.integers(items, size=random.integers(2, 9)) for _ in range(300)], random.integers(40, size=300)
        )
        for _ in range(2)
    )
    data = TrainingData(training, Sizes(items, 40), keep_reloads=True)
    ranker = Ranker(fit(name, data, settings, {"epochs": 2, "dim": 16, "batch_size": 128}), data.item_counts, True)
    ranks = rank_targets(ranker, Cases.of(later, True), Rules(later_history=True)).ranks
    assert means(ranks)["hr@20"] == pytest.approx(20 / items, abs=0.03)  # 3.5 standard errors


@pytest.mark.parametrize(("timed_log", "timed_later"), [(True, True), (True, False), (False, True), (False, False)])
def test_later_history_adds_the_known_items_of_sessions_that_have_ended(timed_log, timed_later):
    training = random_sessions(0, count=30, timed=timed_log)
    later = random_sessions(1, count=60, timed=timed_later, first_day=40, days=12)
    later = replace(later, items=np.where(later.items == 0, UNKNOWN, later.items))
    queries = replace(later.whole().queries(50), later_log=later)
    pasts = split(*UserHistory.of(training).before(queries.take(np.arange(60))).latest_items(1000))
    for row, user in enumerate(later.users):
        sessions = oracle.past_of(training, user) + oracle.past_of(later, user, oracle.start_of(later, row, True))
        assert sorted(pasts[row]) == sorted(item for session in sessions for item in session if item != UNKNOWN)
    assert sum(map(len, pasts)) > 2 * sum(map(len, rows_of(training)))
