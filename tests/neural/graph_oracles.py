"""The graph networks as their papers write them: dense, a session at a time, in double precision.

`weights` maps the names of a network's parameters to copies of them.
"""

from collections import Counter
from itertools import pairwise

import torch
from torch.nn.functional import cross_entropy, leaky_relu, normalize


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.float64)


def unit(vectors):
    return normalize(vectors, dim=-1)


def hypergraph(prefixes, size, min_weight=0.0):
    incidence = zeros(size, len(prefixes))
    for edge, prefix in enumerate(prefixes):
        incidence[prefix, edge] = 1
    matrix = (incidence / incidence.sum(1, keepdim=True).clamp(min=1)) @ (incidence / incidence.sum(0)).T
    return matrix * (matrix >= min_weight - 1e-9)


def transitions(sessions, size):
    matrix = zeros(size, size)
    for session in sessions:
        for before, after in pairwise(session):
            matrix[before, after] += 1
    matrix += torch.diag(matrix.sum(1) > 0)
    return matrix / matrix.sum(0).clamp(min=1)


def neighbours(sessions, size, window, count):
    """For each item, its (neighbour, count) pairs."""
    near = [Counter() for _ in range(size)]
    for session in sessions:
        for place, item in enumerate(session):
            for other in session[place + 1 : place + 1 + window]:
                near[item][other] += 1
                near[other][item] += 1
    return [sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:count] for counts in near]


def line_graph(rows):
    sets = list(map(set, rows))
    overlap = torch.tensor([[len(a & b) / len(a | b) for b in sets] for a in sets], dtype=torch.float64)
    return overlap / overlap.sum(1, keepdim=True)


def readout(weights, config, states):
    """`states` [events, d], oldest first."""
    states = (unit(states) if config.unit_inputs else states).flip(0)
    keys = states if config.readout == "plain" else states.tanh()
    if config.readout == "positions":
        first = torch.cat([weights["readout.from_position.weight"], weights["readout.from_state.weight"]], 1)
        keys = (torch.cat([weights["readout.positions"][: len(states)], states], 1) @ first.T).tanh()
    context = weights["readout.context.weight"] @ states.mean(0) + weights["readout.context.bias"]
    return (keys @ weights["readout.key.weight"].T + context).sigmoid() @ weights["readout.query"] @ states


def gcegnn(weights, config, sessions, prefixes, rows, targets):
    """The logits and the loss, like the two below."""
    table = weights["embedding.weight"]
    graph = neighbours(sessions, len(table), config.window, config.neighbours)

    def local(row, item):
        moves, logits, others = set(pairwise(row)), [], []
        for other in set(row):
            kind = 0 if other == item else ((item, other) in moves) + 2 * ((other, item) in moves)
            if kind or other == item:
                logits.append(leaky_relu(weights["local.kinds.weight"][kind] @ (table[item] * table[other]), 0.2))
                others.append(other)
        return torch.stack(logits).softmax(0) @ table[others]

    def after(rounds, item, mean):
        if rounds == 0:
            return table[item]
        key, count_key, query, mix = (
            weights[f"rounds.{rounds - 1}.{name}"] for name in ("key.weight", "count_key", "query", "mix.weight")
        )
        around = zeros(len(mean))
        if graph[item]:
            states = torch.stack([after(rounds - 1, other, mean) for other, _ in graph[item]])
            inputs = torch.cat([mean * states, torch.tensor([[count] for _, count in graph[item]])], 1)
            around = (leaky_relu(inputs @ torch.cat([key, count_key[:, None]], 1).T, 0.2) @ query).softmax(0) @ states
        return (mix @ torch.cat([after(rounds - 1, item, mean), around])).relu()

    states = [[local(row, item) + after(config.rounds, item, table[row].mean(0)) for item in row] for row in rows]
    vectors = torch.stack([readout(weights, config, torch.stack(events)) for events in states])
    logits = vectors @ (unit(table) if config.unit_items else table).T
    decay = config.l2 / 2 * sum((weight**2).sum() for weight in weights.values())
    return logits, cross_entropy(logits, targets) + decay


def dhcn(weights, config, sessions, prefixes, rows, targets):
    table = weights["embedding.weight"]

    def spread(matrix, start):
        return torch.stack([matrix.matrix_power(power) @ start for power in range(config.layers + 1)]).mean(0)

    states = spread(hypergraph(prefixes, len(table), config.min_weight), table)
    vectors = torch.stack([readout(weights, config, states[row]) for row in rows])
    logits = vectors @ (unit(states) if config.unit_items else states).T
    others = spread(line_graph(rows), torch.stack([table[row].mean(0) for row in rows]))
    shuffled = vectors[torch.randperm(len(rows))][:, torch.randperm(config.dim)]
    own = -((vectors * others).sum(1).sigmoid().log() + (1 - (shuffled * others).sum(1).sigmoid()).log()).sum()
    return logits, cross_entropy(logits, targets) + config.contrastive * own * 100 / len(rows)


def cotrec(weights, config, sessions, prefixes, rows, targets):
    table = weights["embedding.weight"]

    def spread(matrix, state, layer_weights):
        layers = [state]
        for weight in layer_weights:
            state = matrix @ state @ weight
            layers.append(unit(state))
        return torch.stack(layers).mean(0)

    states = spread(transitions(sessions, len(table)), table, weights["item_weights"])
    items = unit(states) if config.unit_items else states
    vectors = config.scale * unit(torch.stack([readout(weights, config, states[row]) for row in rows]))
    others = spread(line_graph(rows), torch.stack([table[row].mean(0) for row in rows]), weights["session_weights"])
    own = config.cotraining * cotraining([(vectors, items), (others, table)], rows)
    own = own + config.divergence * divergence(vectors, others, items, targets, config.epsilon)
    return vectors @ items.T, cross_entropy(vectors @ items.T, targets) + own * 100 / len(rows)


def cotraining(views, rows):
    """Among 20 items, the 10 negatives are all those that are not positives, so chance plays no part."""
    total = 0
    for (vectors, items), (teachers, their_items) in (views, views[::-1]):
        assert len(items) == 20
        for vector, teacher, row in zip(vectors, teachers, rows, strict=True):
            ranked = (their_items @ teacher).argsort(descending=True)
            terms = (unit(items[ranked] + vector) @ unit(items[row[-1]] + vector) / 0.2).exp()
            total = total - (terms[:10].sum() / terms.sum()).log()
    return total


def divergence(first, second, items, targets, epsilon):
    total = 0
    for own, other in ((first, second), (second, first)):
        probe = items.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(cross_entropy(other.detach() @ probe.T, targets), probe)
        before, after = ((own @ table.T).softmax(1) for table in (items, items + epsilon * unit(gradient)))
        total = total + (before * (before / after).log()).sum()
    return total
