"""DTC against an oracle that runs two towers over the pairs, one case at a time."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from nextitem.core.errors import NextItemError
from nextitem.core.index import SessionIndex
from nextitem.core.ranker import Rules
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.batch import Negatives, Targets
from nextitem.neural.layers import fast
from nextitem.neural.layers.gate import Candidates, Sides
from nextitem.neural.losses.gated import log_totals
from nextitem.neural.losses.softmax import Overrides
from nextitem.neural.matching import Pairs, match
from nextitem.neural.models.dtc import USER_SCALE
from nextitem.neural.models.dtc_config import DTCConfig
from tests.core.builders import rows_of, sessions_of
from tests.neural import user_oracles as oracle
from tests.neural.user_oracles import ITEMS

SIMILARITIES = {
    "jaccard": lambda ours, theirs: len(ours & theirs) / len(ours | theirs),
    "cosine": lambda ours, theirs: len(ours & theirs) / (len(ours) * len(theirs)) ** 0.5,
}


def sides(network, prefix, user):
    config, vectors, taste = network.config, network.embedding.weight, oracle.taste_of(network, user)
    if config.cosine:
        vectors, taste = vectors / vectors.norm(dim=1, keepdim=True), taste * USER_SCALE
    session = oracle.attention(vectors[prefix].mean(0), vectors[prefix])
    return session / session.norm() * config.scale if config.cosine else session, taste, vectors


def tower(network, prefix, user):
    return oracle.gated(network, *sides(network, prefix, user))


def chances(logits, barred=None):
    return (logits if barred is None else logits.index_fill(0, torch.tensor(barred), -torch.inf)).softmax(0)


@pytest.mark.parametrize("measure", SIMILARITIES)
def test_a_partner_is_the_most_similar_session_of_another_user(measure):
    sessions = oracle.training_data(count=120).sessions
    sets, users, similarity = list(map(set, rows_of(sessions))), sessions.users, SIMILARITIES[measure]
    for row, partner in enumerate(match(SessionIndex.of(sessions, ITEMS), measure, np.random.default_rng(0))):
        others = [n for n in range(len(sets)) if n != row and (users[n] != users[row] or users[row] == UNKNOWN)]
        assert partner in others
        assert similarity(sets[row], sets[partner]) == pytest.approx(
            max(similarity(sets[row], sets[n]) for n in others)
        )


def test_equal_sessions_share_the_role_of_partner_and_a_lone_one_has_none():
    sessions = sessions_of([[0, 1]] * 200 + [[2, 3], [3, 2]], users=[*range(200), 7, 7])
    partners = match(SessionIndex.of(sessions, 4), "jaccard", np.random.default_rng(0))
    assert partners[200:].tolist() == [UNKNOWN, UNKNOWN]
    assert max(Counter(partners[:200].tolist()).values()) < 10


def loss_over_pairs(network, data, partners):
    config, rows, users = network.config, rows_of(data.sessions), data.sessions.users
    steps = [[t for t in range(1, len(row)) if data.keep_reloads or row[t] != row[t - 1]] for row in rows]
    batch_items = sorted({item for row, ts in zip(rows, steps, strict=True) if ts for item in row[: ts[-1] + 1]})

    def terms(session, other):
        row, prediction, gate = rows[session], 0.0, 0.0
        for t in steps[session]:
            gates, logits = tower(network, row[:t], users[session])
            if config.loss == "in_batch":
                logits = logits.masked_fill(torch.tensor([v not in batch_items for v in range(ITEMS)]), -torch.inf)
            weight = 1 / len(steps[session]) if config.average == "sessions" else 1
            prediction -= weight * chances(logits, None if data.keep_reloads else row[t - 1])[row[t]].log()
            held = row[:t] + ([] if other == UNKNOWN else rows[other])
            labelled = [row[t]] if config.gate_labels == "target" else batch_items
            gate += weight * oracle.bce(gates[labelled], torch.tensor([float(v in held) for v in labelled])).mean()
        return prediction, gate

    total = 0.0
    for session, partner in enumerate(partners):
        prediction, gate = terms(session, partner)
        total += prediction + config.beta * gate
        if partner != UNKNOWN and config.alpha:
            prediction, gate = terms(partner, session)
            total += config.alpha * prediction + config.beta * gate
    return total / (sum(map(bool, steps)) if config.average == "sessions" else sum(map(len, steps)))


@pytest.mark.parametrize(
    ("keep_reloads", "settings"),
    [
        (False, {"alpha": 0.4, "beta": 1, "scale": 3}),
        (True, {"alpha": 0.4, "beta": 0.7, "cosine": False, "average": "sessions"}),
        (True, {"alpha": 0.3, "beta": 1, "cosine": False, "loss": "in_batch", "gate_labels": "candidates"}),
        (True, {"alpha": 0, "beta": 1, "cosine": False}),
        (True, {"alpha": 0.4, "beta": 0, "cosine": False}),
    ],
)
def test_the_loss_and_its_gradient_are_those_of_two_towers_over_the_pairs(keep_reloads, settings):
    data = oracle.training_data(keep_reloads=keep_reloads, count=20)
    network, index = oracle.network_for("dtc", data, **settings), SessionIndex.of(data.sessions, ITEMS)
    partners = match(index, "jaccard", np.random.default_rng(0))
    partners[3] = UNKNOWN
    network.pairs = Pairs.of(index, partners, network.config.alpha)
    ours, expected = oracle.whole_loss(network, data), loss_over_pairs(network, data, partners)
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(
        oracle.gradients(network, ours), oracle.gradients(network, expected), rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize("form", ["binary", "softmax_and_negative"])
def test_the_random_negative_is_any_item_but_the_target(form):
    data = replace(oracle.training_data(), sessions=sessions_of([[0, 1]] * 4000, [2] * 4000))
    network = oracle.network_for("dtc", data, alpha=0, beta=0, loss=form, cosine=False)
    network.embedding.weight.data[1] *= 4
    logits = tower(network, [0], 2)[1]
    each = logits.sigmoid() if form == "binary" else logits.softmax(0)
    negative = -(1 - each[torch.arange(ITEMS) != 1]).log().mean()
    assert (oracle.whole_loss(network, data) + each[1].log()).item() == pytest.approx(negative.item(), rel=0.03)


def test_the_gated_softmax_in_bfloat16_stays_close(monkeypatch):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(520, 4), (520, 4), 520, (530, 4), 530]]
    both, items, results = Sides(*inputs[:3]), Candidates(*inputs[3:]), []
    targets = Targets(torch.arange(520), Negatives(torch.arange(530), torch.zeros(530)), None)
    for halves in (False, True):
        monkeypatch.setattr(fast, "_HAS_BFLOAT16", halves)
        totals = log_totals(both, both.logits(items).diagonal(), items, targets)
        results.append((totals, *torch.autograd.grad(totals.sum(), inputs)))
    for wanted, found in zip(*results, strict=True):
        assert 0 < (found - wanted).norm() < 0.03 * wanted.norm()


def test_targets_and_overrides_count_exactly_beside_weighted_negatives():
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(3, 4), (3, 4), 3, (8, 4), 8, 4]
    ]
    both, items, replaced = Sides(*inputs[:3]), Candidates(*inputs[3:5]), inputs[5]
    drawn, weights = [1, 2, 5, 6], [2.0, 1.0, 0.5, 3.0]
    negatives = Negatives(torch.tensor(drawn), torch.tensor(weights, dtype=torch.float64).log())
    targets = Targets(torch.tensor([2, 0, 7]), negatives, barred=torch.tensor([5, 3, 4]))
    overrides = Overrides(torch.tensor([0, 0, 1, 1]), torch.tensor([6, 5, 0, 7]), replaced)
    z = both.logits(items)
    own = torch.stack([z[0, 2], replaced[2], z[2, 7]])
    ours = log_totals(both, own, Candidates(*(part[drawn] for part in items)), targets, overrides)
    sampled = [{1: 2.0}, dict(zip(drawn, weights, strict=True)), dict(zip(drawn, weights, strict=True))]
    exact = [replaced[0].exp(), replaced[3].exp(), 0]
    expected = torch.stack(
        [own[c].exp() + exact[c] + sum(w * z[c, v].exp() for v, w in sampled[c].items()) for c in range(3)]
    ).log()
    torch.testing.assert_close(ours, expected)
    slopes = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64)
    torch.testing.assert_close(*(torch.autograd.grad(t @ slopes, inputs, retain_graph=True) for t in (ours, expected)))


@pytest.mark.parametrize(
    ("keep_reloads", "settings"),
    [
        (True, {"intervention": 1, "swap": "user", "cosine": False}),
        (False, {"intervention": 0.3, "swap": "user", "similarity": "cosine"}),
        (True, {"intervention": 0.3, "swap": "session"}),
        (False, {"intervention": 0}),
    ],
)
def test_the_intervention_mixes_what_similar_sessions_predict(keep_reloads, settings):
    data, later = oracle.training_data(keep_reloads=keep_reloads, count=14), oracle.later_sessions(count=8)
    network = oracle.network_for("dtc", data, neighbours=14, scale=3, **settings)
    config, sets = network.config, list(map(set, rows_of(data.sessions)))
    lone = min(set(range(ITEMS)).difference(*sets))
    later = sessions_of([*rows_of(later), [lone]], [*later.users, 1])
    scores = oracle.scores_of("dtc", network, later.whole())
    for row, user, ours in zip(rows_of(later), later.users, scores, strict=True):
        barred = None if keep_reloads else row[-1]
        expected = chances(tower(network, row, user)[1], barred)
        weights = [SIMILARITIES[config.similarity](set(row), theirs) for theirs in sets]
        if sum(weights):
            expected = expected * (1 - config.intervention)
            for weight, theirs, owner in zip(weights, sets, data.sessions.users, strict=True):
                logits = tower(network, *((row, owner) if config.swap == "user" else (sorted(theirs), user)))[1]
                expected += config.intervention * weight / sum(weights) * chances(logits, barred)
        np.testing.assert_allclose(np.exp(ours), expected.detach(), rtol=1e-3, atol=1e-7)


def test_an_explanation_splits_the_lift_over_the_average_item_and_counts_supporters():
    data, prefix, user = oracle.training_data(count=14), [0, 3, 1], 2
    network = oracle.network_for("dtc", data, neighbours=14, cosine=False, swap="user")
    ranker, query = oracle.ranker_of("dtc", network, data), sessions_of([prefix], [user]).whole()
    answers = ranker.rank(query, ITEMS, Rules())
    session, taste, vectors = sides(network, prefix, user)
    gates = tower(network, prefix, user)[0]
    lifts = [(part - part.mean()).relu() for part in (gates * (vectors @ session), (1 - gates) * (vectors @ taste))]
    similar = [
        owner for row, owner in zip(rows_of(data.sessions), data.sessions.users, strict=True) if {*row} & {*prefix}
    ]
    lists = [tower(network, prefix, owner)[1].topk(20).indices for owner in similar]
    for item, (reasons, figures) in zip(answers.items[0], ranker.explain(query, answers), strict=True):
        share = (lifts[1][item] / (lifts[0][item] + lifts[1][item] + 1e-12)).item()
        support = sum(item in best for best in lists)
        expected = {"session_share": 1 - share, "taste_share": share, "similar_sessions": support}
        assert figures == pytest.approx(expected, abs=1e-4)
        assert reasons[2] == f"supported by {support} of {len(similar)} similar sessions"


def test_the_default_keeps_all_three_stages_and_a_preset_yields_to_what_is_given():
    default, paper = DTCConfig.parse(), DTCConfig.parse({"beta": "0"}, {"preset": "paper"})
    assert min(default.alpha, default.beta, default.intervention) >= 0.1
    assert (paper.alpha, paper.beta, paper.intervention, paper.cosine) == (0.4, 0, 1, False)
    assert DTCConfig.parse(paper.model_dump(mode="json")) == paper


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"preset": "papre"}, "'paper'"),
        ({"preset": ["paper"]}, "'paper'"),
        ({"preset": "paper", "reminders": True}, "loss=softmax"),
        ({"encoder": "attention", "cosine": False}, "cosine=true"),
    ],
)
def test_settings_that_cannot_work_name_the_remedy(settings, remedy):
    with pytest.raises(NextItemError, match=remedy):
        DTCConfig.parse(settings)
