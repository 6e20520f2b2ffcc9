"""The session baselines against their formulas, worked out slowly for one prefix at a time."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from nextitem.core.errors import NextItemError
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.batch import Batch, Negatives, Targets
from nextitem.neural.layers import transformer
from nextitem.neural.layers.growing_graph import growing_graph
from nextitem.neural.layers.recurrent import RaggedGRU
from nextitem.registry import model_class
from tests.core.builders import random_sessions, rows_of, sessions_of

CPU = torch.device("cpu")
SIZES = Sizes(items=7, users=6)


def torch_gru(kind, from_input, from_state):
    gru = kind(from_input.in_features, from_state.in_features)
    own = (from_input.weight, from_state.weight, from_input.bias, from_state.bias)
    gru.load_state_dict(dict(zip(gru.state_dict(), own, strict=True)))
    return gru


def attention_weight(attention, key, query):
    return attention.score.weight[0] @ torch.sigmoid(attention.key(key) + attention.query(query))


def fpmc(network, prefix, user, past):
    table = network.embedding.weight
    logits = table @ (network.config.tie * table + network.shift.weight)[prefix[-1]]
    return logits if user == UNKNOWN else logits + network.tastes.weight @ network.users.weight[user]


def narm(network, prefix, user, past):
    states, _ = torch_gru(nn.GRU, network.gru.from_input, network.gru.from_state)(network.embedding.weight[prefix])
    weights = torch.stack([attention_weight(network.attention, state, states[-1]) for state in states]).softmax(0)
    return network.embedding.weight @ network.output(torch.cat([weights @ states, states[-1]]))


def stamp(network, prefix, user, past):
    vectors = network.embedding.weight[prefix]
    mean, latest = vectors.mean(0), vectors[-1]
    attended = sum(attention_weight(network.attention, each, torch.cat([latest, mean])) * each for each in vectors)
    return network.embedding.weight @ (network.general(mean + attended).tanh() * network.current(latest).tanh())


def srgnn(network, prefix, user, past):
    table, edges, states = network.embedding.weight, set(pairwise(prefix)), {}
    cell = torch_gru(nn.GRUCell, network.from_neighbours, network.from_node)

    def received(neighbours, direction):
        messages = [network.messages(table[item]).chunk(2)[direction] for item in neighbours]
        return sum(messages) / len(messages) if messages else torch.zeros(table.shape[1])

    for item in set(prefix):
        incoming = received([tail for tail, head in edges if head == item], 0)
        outgoing = received([head for tail, head in edges if tail == item], 1)
        states[item] = cell(torch.cat([incoming, outgoing]), table[item])
    latest = states[prefix[-1]]
    attended = sum(attention_weight(network.attention, states[item], latest) * states[item] for item in prefix)
    return table @ network.output(torch.cat([attended, latest]))


def transformed(network, inputs, causal):
    """Through torch's own encoder layers, which list their weights in the order that ours do."""
    config, states = network.config, network.encoder.norm(inputs)
    mask = nn.Transformer.generate_square_subsequent_mask(len(inputs)) if causal else None
    for ours in network.encoder.layers:
        layer = nn.TransformerEncoderLayer(config.dim, config.heads, config.inner, dropout=0, activation="gelu")
        layer.load_state_dict(dict(zip(layer.state_dict(), ours.parameters(), strict=True)))
        states = layer(states, mask)
    return states


def sasrec(network, prefix, user, past):
    history = network.config.history
    past = past[-history:]
    positions = network.encoder.positions[history - len(past) : history + len(prefix)]
    return (
        network.embedding.weight @ transformed(network, network.embedding.weight[past + prefix] + positions, True)[-1]
    )


def cloze_logits(network, items):
    """[tokens, items] for a sequence in which None is the mask token."""
    inputs = torch.stack([network.mask_token if item is None else network.embedding.weight[item] for item in items])
    states = transformed(network, inputs + network.encoder.positions[: len(items)].flip(0), False)
    return network.output(states) @ network.embedding.weight.T + network.bias.weight[:, 0]


def bert4rec(network, prefix, user, past):
    return cloze_logits(network, [*past[-network.config.history :], *prefix, None])[-1]


ORACLES = [fpmc, narm, stamp, srgnn, sasrec, bert4rec]
SMALL = {"dim": 6, "hidden": 5, "inner": 10, "history": 5, "max_length": 8}


def random_network(name, data, **settings):
    """With large random weights, so that every term counts, and no dropout."""
    torch.manual_seed(0)
    model = model_class(name)
    fields = model.Config.model_fields
    small = {key: value for key, value in SMALL.items() if key in fields}
    network = model(model.Config.parse(small, {key: 0 for key in fields if "dropout" in key}, settings), data.sizes)
    network.prepare(data)
    for weight in network.parameters():
        nn.init.normal_(weight, std=0.5)
    return network


def logits_of(network, batch):
    items = torch.arange(network.sizes.items)
    bias = network.item_bias(items)
    return network(batch).sessions @ network.item_vectors(items).T + (0 if bias is None else bias)


def past_of(sessions, row, training):
    """Without times, a training case sees its user's earlier sessions and a request sees them all."""
    user, rows = sessions.users[row], rows_of(sessions)
    visible = range(row if training else len(rows))
    return [item for other in visible if user != UNKNOWN and sessions.users[other] == user for item in rows[other]]


def expected_logits(oracle, network, cases):
    prefixes, sessions = cases.prefixes, cases.prefixes.sessions
    logits = []
    for row, start, end in zip(prefixes.rows, prefixes.starts, prefixes.ends, strict=True):
        past = past_of(sessions, row, network.training)
        logits.append(oracle(network, sessions.items[start:end].tolist(), sessions.users[row], past))
    return torch.stack(logits)


@pytest.fixture(scope="module")
def data():
    return TrainingData(random_sessions(1, count=24, items=SIZES.items, timed=False), SIZES, keep_reloads=True)


@pytest.mark.parametrize("oracle", ORACLES)
def test_ranking_follows_the_formula(oracle, data):
    network = random_network(oracle.__name__, data).eval()
    batch = Batch.of(data.cases.prefixes.queries(network.config.max_length), CPU)
    with torch.no_grad():
        torch.testing.assert_close(logits_of(network, batch), expected_logits(oracle, network, data.cases))


@pytest.mark.parametrize("oracle", ORACLES)
def test_training_batches_give_each_prefix_what_it_gets_apart(oracle, data):
    network, seen = random_network(oracle.__name__, data).train(), 0
    for batch, cases in network.batches(data.cases, 32, np.random.default_rng(0)):
        assert (len(batch.queries) < len(cases)) == network.one_pass or len(cases) == 1
        torch.testing.assert_close(logits_of(network, batch), expected_logits(oracle, network, cases))
        seen += len(cases)
    assert seen == len(data.cases)


@pytest.mark.parametrize("oracle", ORACLES)
def test_item_gradients_follow_the_formula(oracle, data):
    network = random_network(oracle.__name__, data).train()
    batch, cases = next(network.batches(data.cases, 20, np.random.default_rng(0)))
    (expected,) = torch.autograd.grad(expected_logits(oracle, network, cases).sin().sum(), network.embedding.weight)
    logits_of(network, batch).sin().sum().backward()
    torch.testing.assert_close(network.embedding.take_gradient()[1], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("oracle", [sasrec, bert4rec])
@pytest.mark.parametrize("tokens", [1, 60])
def test_a_transformer_gives_the_same_in_blocks(monkeypatch, oracle, tokens, data):
    monkeypatch.setattr(transformer, "_BLOCK_TOKENS", tokens)
    test_item_gradients_follow_the_formula(oracle, data)


@pytest.mark.parametrize("oracle", [fpmc, sasrec, bert4rec])
def test_a_log_without_users_needs_none(oracle):
    data = TrainingData(sessions_of([[0, 1, 2], [2, 1]]), Sizes(items=3))
    network = random_network(oracle.__name__, data).eval()
    logits = logits_of(network, Batch.of(data.cases.prefixes.queries(8), CPU))
    torch.testing.assert_close(logits, expected_logits(oracle, network, data.cases))


@pytest.mark.parametrize("last_only", [0, 1])
def test_bert4rec_averages_over_its_mask_tokens(last_only):
    data = TrainingData(sessions_of([[0, 1, 2, 3], [4, 2]]), SIZES)
    network = random_network("bert4rec", data, masked=1 - 1e-9, last_only=last_only).train()
    losses = []
    for row in rows_of(data.sessions):
        for end in range(1, len(row)):
            shown = [*(row[:end] if last_only else [None] * end), None]
            surprises = -cloze_logits(network, shown).log_softmax(1)
            losses += [surprises[place, row[place]] for place, item in enumerate(shown) if item is None]
    everything = Negatives(torch.arange(SIZES.items), torch.zeros(SIZES.items))
    targets = Targets(torch.from_numpy(data.cases.targets).long(), everything, None)
    loss = network.loss(Batch.of(data.cases.prefixes.queries(8), CPU), targets)
    torch.testing.assert_close(loss, torch.stack(losses).mean())


@pytest.mark.parametrize(("settings", "odds"), [({}, [2, 2, 5, 2, 2, 1, 1]), ({"popular_start": False}, [1] * 7)])
def test_bert4rec_need_not_learn_popularity(settings, odds):
    kind = model_class("bert4rec")
    network = kind(kind.Config.parse(settings), SIZES)
    network.prepare(TrainingData(sessions_of([[0, 2, 1, 2, 3, 2], [4, 2]]), SIZES))
    assert network.item_bias(torch.arange(SIZES.items)).exp().tolist() == pytest.approx(odds)


@pytest.mark.parametrize("oracle", ORACLES)
def test_a_step_never_reads_from_the_device(oracle, data, monkeypatch):
    """Meta tensors have no values, so anything that would make a GPU wait fails on them."""
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    network = random_network(oracle.__name__, data).to("meta").train()
    batch, cases = next(network.batches(data.cases, 20, np.random.default_rng(0)))
    everything = Negatives(batch.tensor(np.arange(SIZES.items)), torch.zeros(SIZES.items, device="meta"))
    network.loss(batch, Targets(batch.tensor(cases.targets.astype(np.int64)), everything, None)).backward()
    assert network.embedding.take_gradient()[1].is_meta


def test_prefixes_share_their_graph_states():
    items = np.random.default_rng(0).integers(0, 30, 50).astype(np.int32)
    graph = growing_graph(items, np.zeros(50, np.int64), np.arange(50))
    assert len(graph.pair_states) == 50 * 51 // 2
    assert len(graph.nodes) < 2 * 50


def test_heads_that_do_not_divide_dim_are_refused():
    with pytest.raises(NextItemError, match=r"heads \(3\) must divide dim"):
        model_class("sasrec").Config.parse({"heads": 3, "dim": 64})


@pytest.mark.parametrize("lengths", [[1], [1, 1], [3, 1, 7, 3, 2]])
@pytest.mark.parametrize("from_zero", [True, False])
def test_ragged_gru_is_torchs_gru(lengths, from_zero):
    torch.manual_seed(0)
    ours = RaggedGRU(3, 4)
    for weight in ours.parameters():
        nn.init.normal_(weight, std=0.5)
    theirs = torch_gru(nn.GRU, ours.from_input, ours.from_state)
    inputs, initial = torch.randn(sum(lengths), 3, requires_grad=True), torch.randn(len(lengths), 4, requires_grad=True)
    starts = [None] * len(lengths) if from_zero else initial[:, None]
    expected = torch.cat([theirs(row, start)[0] for row, start in zip(inputs.split(lengths), starts, strict=True)])
    states = ours.over(inputs, np.cumsum([0, *lengths]), None if from_zero else initial)
    torch.testing.assert_close(states, expected)

    shared, direction = [inputs] if from_zero else [inputs, initial], torch.randn_like(states)
    weights = [ours.from_input.weight, ours.from_state.weight, ours.from_input.bias, ours.from_state.bias]
    torch.testing.assert_close(
        torch.autograd.grad(states, [*shared, *weights], direction),
        torch.autograd.grad(expected, [*shared, *theirs.parameters()], direction),
    )
