"""COCO, INSERT, CSRM, HGRU4Rec and II-RNN against their formulas, one session at a time."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, layer_norm

from nextitem.core.vocabulary import UNKNOWN
from tests.core.builders import rows_of
from tests.neural import user_oracles as oracle
from tests.neural.user_oracles import ITEMS, USERS


def gru(layer, inputs, state=None):
    """The states after each input, from torch's own cell."""
    state = torch.zeros(layer.from_state.in_features) if state is None else state
    weights = layer.from_input.weight, layer.from_state.weight, layer.from_input.bias, layer.from_state.bias
    return torch.stack([state := torch.gru_cell(row[None], state[None], *weights)[0] for row in inputs])


def latest(network, past):
    return [session[-network.config.history_length :] for session in past[-network.config.history_sessions :]]


def hgru4rec(network, prefix, user, start, training):
    table, state = network.embedding.weight, None

    def read(items):
        user_state = torch.zeros(table.shape[1]) if state is None else state
        inputs = [torch.cat([table[v], user_state]) if network.config.mode == "all" else table[v] for v in items]
        return gru(network.session_gru, inputs, None if state is None else network.start(state).tanh())[-1]

    for session in latest(network, oracle.past_of(training, user, start)):
        state = network.user_gru(read(session), state)
    return table @ read(prefix) + network.bias.weight[:, 0]


def iirnn(network, prefix, user, start, training):
    table, past = network.embedding.weight, latest(network, oracle.past_of(training, user, start))
    mean = network.config.summary == "mean"
    summaries = [table[session].mean(0) if mean else gru(network.inner, table[session])[-1] for session in past]
    initial = gru(network.outer, summaries)[-1] if past else None
    return table @ gru(network.inner, table[prefix], initial)[-1] + network.bias.weight[:, 0]


def insert(network, prefix, user, start, training):
    config, table = network.config, network.embedding.weight
    state, taste = gru(network.gru, table[prefix])[-1], oracle.taste_of(network, user)

    def pool(sessions):
        if not sessions:
            return torch.zeros_like(state)
        closeness = torch.stack([(gru(network.gru, table[session]) @ state).max() for session in sessions])
        best, places = closeness.topk(min(config.retrieved, len(sessions)))
        vectors = [(table[sessions[place]] @ taste).softmax(0) @ table[sessions[place]] for place in places]
        return (best / config.dim**0.5).softmax(0) @ torch.stack(vectors)

    others = [] if user == UNKNOWN else network.similar.arrays()["users"][user]
    lent = [s for other in others for s in oracle.past_of(training, other, start)[-config.lent_sessions :]]
    own = latest(network, oracle.past_of(training, user, start))
    return table @ network.output(torch.cat([state, pool(own), pool(lent)]))


def csrm(network, prefix, user, start, training):
    table, attention = network.embedding.weight, network.attention
    states = gru(network.local_gru, table[prefix])
    own = attention.score((attention.key(states) + attention.query(states[-1])).sigmoid())[:, 0].softmax(0) @ states
    cosines, entries = cosine_similarity(own[None], network.memory).topk(network.config.neighbours)
    parts = own, cosines.softmax(0) @ network.memory[entries], gru(network.global_gru, table[prefix])[-1]
    c, r, g = (layer_norm(part, part.shape) for part in parts)
    gate = network.fusion(torch.cat([c, r, g])).sigmoid()
    return 0.3 * table @ network.output(gate * torch.cat([c, g]) + (1 - gate) * torch.cat([r, r]))


def recent_list(network, past):
    return [item for session in past for item in session][-network.config.recent_items :]


def coco_tower(network, prefix, user, recent):
    table, taste = network.embedding.weight, oracle.taste_of(network, user)
    outer = oracle.attention(taste, table[recent]) if recent else taste
    return oracle.gated(network, oracle.attention(table[prefix[-1]], table[prefix]), outer, table)


def coco(network, prefix, user, start, training):
    config, past, rows = network.config, oracle.past_of(training, user, start), rows_of(training)
    recent = recent_list(network, past)
    importance = {
        v: place / config.recent_items for place, v in enumerate(recent, config.recent_items - len(recent) + 1)
    }
    pool = []
    for owner in range(USERS):
        for row in oracle.past_rows(training, owner, start):
            theirs = recent_list(network, oracle.past_of(training, owner, oracle.start_of(training, row, True)))
            end = row if training.times is None else training.times[training.offsets[row + 1] - 1]
            if weight := sum(importance.get(v, 0) for v in set(theirs)):
                pool.append((end, owner, row, theirs, weight))
    pool = sorted(pool)[-config.neighbours :]
    views = [(owner, theirs, weight) for _, owner, _, theirs, weight in pool] or [(user, recent, 1)]
    logits = sum(weight * coco_tower(network, prefix, *view)[1] for *view, weight in views) / sum(v[2] for v in views)
    boosted = {prefix[0]}.union(*past, *(rows[row] for _, _, row, _, _ in pool))
    return logits.softmax(0) + config.boost * torch.tensor([v in boosted for v in range(ITEMS)])


@pytest.mark.parametrize(
    ("formula", "timed", "settings"),
    [
        (hgru4rec, True, {"mode": "all", "history_sessions": 3, "history_length": 4}),
        (hgru4rec, False, {"mode": "init"}),
        (iirnn, True, {"summary": "mean", "history_sessions": 3, "history_length": 4}),
        (iirnn, False, {"summary": "state"}),
        (insert, True, {"similar_users": 3, "lent_sessions": 2}),
        (insert, False, {"history_sessions": 1}),
        (csrm, True, {"hidden": 5, "memory": 40, "neighbours": 7}),
        (coco, True, {"neighbours": 3, "recent_items": 4, "boost": 0.1}),
        (coco, False, {"boost": 0.1}),
    ],
)
def test_scores_follow_the_formula(formula, timed, settings):
    name, data, later = formula.__name__, oracle.training_data(timed), oracle.later_sessions(timed)
    network = oracle.network_for(name, data, **settings)
    oracle.whole_loss(network, data)  # fills CSRM's memory
    for row, ours in enumerate(oracle.scores_of(name, network, later.whole())):
        with torch.no_grad():
            expected = formula(
                network, rows_of(later)[row], later.users[row], oracle.start_of(later, row), data.sessions
            )
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def training_cases(data):
    sessions = data.sessions
    for number, row in enumerate(rows_of(sessions)):
        for t in range(1, len(row)):
            yield row[:t], row[t], sessions.users[number], oracle.start_of(sessions, number, training=True)


@pytest.mark.parametrize("formula", [hgru4rec, iirnn, insert])
def test_a_training_case_sees_its_prefix_and_earlier_sessions_only(formula):
    data = oracle.training_data(timed=False, count=16)
    network = oracle.network_for(formula.__name__, data)
    with torch.no_grad():
        losses = [
            -formula(network, prefix, user, start, data.sessions).log_softmax(0)[target]
            for prefix, target, user, start in training_cases(data)
        ]
    assert oracle.whole_loss(network, data).item() == pytest.approx(np.mean(losses), rel=1e-4)


def test_coco_trains_its_gate_on_the_prefix_and_the_earlier_past():
    data = oracle.training_data(timed=False, count=25)
    network, losses = oracle.network_for("coco", data, beta=0.7), []
    batch_items = sorted({v for row in rows_of(data.sessions) if len(row) > 1 for v in row})
    for prefix, target, user, start in training_cases(data):
        past = oracle.past_of(data.sessions, user, start)
        gates, logits = coco_tower(network, prefix, user, recent_list(network, past))
        in_session, in_past = (
            torch.tensor([float(v in held) for v in batch_items]) for held in (prefix, set().union(*past))
        )
        gate_loss = oracle.bce(gates[batch_items], in_session) + oracle.bce(1 - gates[batch_items], in_past)
        losses.append(0.7 * gate_loss.mean() - logits.log_softmax(0)[target])
    ours, expected = oracle.whole_loss(network, data), torch.stack(losses).mean()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(oracle.gradients(network, ours), oracle.gradients(network, expected))


def test_insert_borrows_from_the_users_with_the_most_similar_items():
    data = oracle.training_data()
    table = oracle.network_for("insert", data, similar_users=2).similar.arrays()["users"]
    sets = [set().union(*oracle.past_of(data.sessions, user)) for user in range(USERS)]
    for user, ours in enumerate(sets):
        cosines = [len(ours & theirs) / (len(ours) * len(theirs)) ** 0.5 for theirs in sets]
        assert [cosines[other] for other in table[user]] == pytest.approx(sorted(cosines)[-2:-4:-1])


def test_csrm_starts_each_epoch_with_an_empty_memory_and_freezes_it_afterwards():
    data = oracle.training_data()
    network = oracle.network_for("csrm", data)
    assert oracle.whole_loss(network, data).item() == oracle.whole_loss(network, data).item()
    memory = network.memory.clone()
    oracle.scores_of("csrm", network, oracle.later_sessions().whole())
    assert len(memory) == len(data.cases)
    assert torch.equal(network.memory, memory)
