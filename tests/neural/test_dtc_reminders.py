"""The features of familiar items, and the extra logits that they give."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nextitem.core.history import UserHistory
from nextitem.core.sessions import MICROSECONDS_A_DAY
from nextitem.neural import gated
from nextitem.neural.layers.familiar import familiar_items
from tests.core.builders import rows_of, split
from tests.neural import user_oracles as oracle


def within_days(sessions):
    if sessions.times is None:
        return sessions
    return replace(sessions, times=sessions.times + np.arange(len(sessions.times)) * 150_000_000)


def expected_features(item, prefix, past, times, now):
    """`past` lists sessions from the latest back, and `times` lists their events in the same way."""
    latest, events = prefix[-1], [v for session in past for v in session[::-1]]
    uses = [(ago, place, s) for ago, s in enumerate(past) for place, v in enumerate(s) if v == item]
    likeness = [min(sum(v in prefix for v in s) / np.sqrt(len(set(prefix)) * len(s)), 1) for _, _, s in uses]
    gaps = [place - s.index(latest) for _, place, s in uses if latest in s]
    used = [time for time, v in zip(times, events, strict=False) if v == item]
    angles = [2 * np.pi * (time - now) / MICROSECONDS_A_DAY for time in used]
    return [
        item in prefix,
        1 / (1 + prefix[::-1].index(item)) if item in prefix else 0,
        np.log1p(prefix.count(item)),
        bool(uses),
        np.log1p(uses[0][0]) / 2 if uses else 0,
        np.log1p(len(uses)),
        np.log1p(sum(0.7**ago for ago, _, _ in uses)),
        np.log1p(sum(0.95**ago for ago, _, _ in uses)),
        2 * sum(place / len(s) for _, place, s in uses) / (1 + len(uses)),
        np.log1p(sum(place > 0 and s[place - 1] == latest for _, place, s in uses)),
        np.log1p(sum(2 / (1 + gap) for gap in gaps if gap > 0)),
        np.log1p(sum(gap < 0 for gap in gaps)),
        np.log1p(4 * sum(value**2 for value in likeness)),
        2 * max(likeness, default=0),
        np.log1p(max(times[0] - used[0], 0) / MICROSECONDS_A_DAY) / 3 if used else 0,
        2 * np.cos(angles).sum() / (1 + len(uses)),
        2 * np.sin(angles).sum() / (1 + len(uses)),
        np.log1p((((1 + np.cos(angles)) / 2) ** 8).sum()),
        np.log(len(prefix)) / 2,
        np.log1p(len(events)) / 3,
        np.log1p(events.count(latest)) / 2,
        len(set(prefix) & set(events)) / len(set(prefix)),
        2 * len({*prefix, *events}) / (len(prefix) + len(events)),
        np.log1p((now - times[0]) / MICROSECONDS_A_DAY) / 3 if times else 0,
    ]


@pytest.mark.parametrize(("timed", "length"), [(True, 500), (False, 11)])
def test_features_match_their_definitions(timed, length):
    training, later = within_days(oracle.training_data(timed).sessions), within_days(oracle.later_sessions(timed))
    queries = later.whole().queries(50)
    past = UserHistory.of(training).before(queries)
    found = familiar_items(queries, past.sessions, past.starts, past.stops, length)
    for row, prefix in enumerate(rows_of(later)):
        sessions, times, left = [], [], length
        for number in oracle.past_rows(training, later.users[row], oracle.start_of(later, row))[::-1]:
            if left > 0:
                sessions.append(rows_of(training)[number][-left:])
                times += split(training.offsets, training.times)[number][::-1] if timed else []
                left -= len(sessions[-1])
        items = list(dict.fromkeys(v for session in [prefix, *sessions] for v in session[::-1]))
        assert split(found.offsets, found.items)[row] == items
        expected = [expected_features(v, prefix, sessions, times, timed and queries.asked_at[row]) for v in items]
        np.testing.assert_allclose(split(found.offsets, found.features)[row], expected, atol=1e-4)


@pytest.mark.parametrize("keep_reloads", [True, False])
def test_training_and_ranking_give_a_target_the_same_probability(keep_reloads, monkeypatch):
    monkeypatch.setattr(gated, "_CHUNK_CELLS", 500)
    data = oracle.training_data(keep_reloads=keep_reloads)
    settings = {"preset": "best", "alpha": 0, "beta": 0, "intervention": 0, "staleness": 0, "scale": 2}
    network = oracle.network_for("dtc", data, **settings)
    for weight in network.calibration().parameters():
        weight.data.zero_()
    loss = oracle.whole_loss(network, data).item()
    scores = oracle.scores_of("dtc", network, data.cases.prefixes)
    assert loss == pytest.approx(-scores[np.arange(len(scores)), data.cases.targets].mean(), rel=1e-4)
    network.reminders = None
    assert oracle.whole_loss(network, data).item() != pytest.approx(loss, rel=0.01)


def test_pair_logits_are_entries_of_the_whole_matrix_with_its_gradient():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(3, 4), (3, 4), 3, (8, 4), 8]]
    sides, items = gated.Sides(*inputs[:3]), gated.Candidates(*inputs[3:])
    cases, columns, slopes = torch.randint(3, (30,)), torch.randint(8, (30,)), torch.randn(30)
    both = sides.pair_logits(items, cases, columns), sides.logits(items)[cases, columns]
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(logits @ slopes, inputs) for logits in both))
