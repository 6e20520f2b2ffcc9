"""Small networks with random weights, and the plain-Python notions that their oracles share."""

from dataclasses import replace

import numpy as np
import torch

from nextitem.core.ranker import Ranker
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.batch import Negatives, Targets
from nextitem.registry import model_class, scorer_class
from tests.core.builders import random_sessions, rows_of

ITEMS, USERS = 25, 6


def training_data(timed=True, keep_reloads=True, count=50):
    return TrainingData(random_sessions(0, count, ITEMS, timed), Sizes(ITEMS, USERS), keep_reloads)


def later_sessions(timed=True, count=16):
    """They begin during the training period, so that their pasts differ."""
    return random_sessions(1, count, ITEMS, timed, first_day=5, days=35)


def network_for(name, data, **settings):
    torch.manual_seed(0)
    model = model_class(name)
    off = {key: 0 for key in model.Config.model_fields if key.endswith("dropout")}
    network = model(model.Config.parse({"dim": 6}, off, settings), data.sizes)
    network.prepare(data)
    for weight in network.parameters():
        weight.data.normal_(std=0.4)
    return network


def ranker_of(name, network, data):
    return Ranker(scorer_class(name)(network, {}), data.item_counts, data.keep_reloads)


def scores_of(name, network, prefixes):
    everything = np.tile(np.arange(ITEMS), (len(prefixes), 1))
    return scorer_class(name)(network, {}).score(prefixes.queries(50), everything)


def whole_loss(network, data):
    """The loss of one batch that holds every case, under a full softmax."""
    ((batch, cases),) = network.train().batches(data.cases, 10**6, np.random.default_rng(0))
    barred = None if data.keep_reloads else batch.items[batch.reads]
    negatives = Negatives(torch.arange(ITEMS), torch.zeros(ITEMS))
    return network.loss(batch, Targets(torch.from_numpy(cases.targets).long(), negatives, barred))


def gradients(network, loss):
    """By name, whether the loss looked rows up in a table or used its weight."""
    loss.backward()
    found = {}
    for name, table in network.named_modules():
        if hasattr(table, "touched") and (touched := table.take_gradient()) is not None:
            rows, values = touched
            found[name] = values if rows is None else torch.zeros_like(table.weight).index_add_(0, rows, values)
    found |= {name: weight.grad for name, weight in network.named_parameters() if weight.grad is not None}
    network.zero_grad()
    return found


def past_rows(training, user, start=None):
    """The user's sessions that ended before `start`, which is a session number where there are no times."""
    ends = np.arange(len(training)) if training.times is None else training.times[training.offsets[1:] - 1]
    rows = [row for row in range(len(training)) if training.users[row] == user != UNKNOWN]
    return sorted((row for row in rows if start is None or ends[row] < start), key=ends.__getitem__)


def past_of(training, user, start=None):
    rows = rows_of(training)
    return [rows[row] for row in past_rows(training, user, start)]


def start_of(sessions, row, training=False):
    if sessions.times is None:
        return row if training else None
    return sessions.times[sessions.offsets[row]]


def with_users(sessions, user):
    return replace(sessions, users=np.full(len(sessions), user, np.int32))


def taste_of(network, user):
    return torch.zeros(network.config.dim) if user == UNKNOWN else network.users.weight[user]


def attention(query, keys):
    return torch.softmax(keys @ query / len(query) ** 0.5, 0) @ keys


def gated(network, session, taste, vectors):
    """Each item's λ and logit, from the concatenation and the blend that the papers write."""
    both = [side.expand_as(vectors) for side in (session, taste)]
    gates = torch.sigmoid(torch.cat([*both, vectors], 1) @ network.gate.weight.flatten() + network.gate.bias)
    return gates, ((gates[:, None] * session + (1 - gates[:, None]) * taste) * vectors).sum(1)


def bce(chance, label):
    return -(label * chance.log() + (1 - label) * (1 - chance).log())
