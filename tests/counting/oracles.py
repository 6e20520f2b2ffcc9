"""The counting models straight from their formulas, on lists and dicts. Each gives {item: score}."""

from collections import Counter
from math import exp, log, sqrt
from typing import NamedTuple

from nextitem.core.sessions import MICROSECONDS_A_DAY
from tests.core.builders import rows_of, split


class Visit(NamedTuple):
    items: list
    user: int
    times: list | None
    number: int

    @property
    def end(self):
        return self.times[-1] if self.times else self.number


def visits_of(sessions):
    times = [None] * len(sessions) if sessions.times is None else split(sessions.offsets, sessions.times)
    return list(map(Visit, rows_of(sessions), sessions.users.tolist(), times, range(len(sessions)), strict=True))


def last_positions(items):
    return {item: position for position, item in enumerate(items)}


def pop(training, query, config):
    scores, now = Counter(), max(visit.end for visit in training)
    for visit in training:
        for position, item in enumerate(visit.items):
            fades = config.half_life_days and visit.times
            days = (now - visit.times[position]) / MICROSECONDS_A_DAY if fades else 0
            scores[item] += 0.5 ** (days / config.half_life_days) if fades else 1
    return scores


def recent(training, query, config):
    return {item: 1 / (len(query.items) - position) for item, position in last_positions(query.items).items()}


def past_of(training, query):
    own = [visit for visit in training if visit.user == query.user != -1]
    if query.times:
        own = [visit for visit in own if not visit.times or visit.end < query.times[0]]
    return sorted(own, key=lambda visit: visit.end)


def userpop(training, query, config):
    return Counter([item for visit in past_of(training, query) for item in visit.items][-config.history_length :])


def followers_of(training, leader, window):
    counts = Counter()
    for visit in training:
        for i, item in enumerate(visit.items):
            if item == leader:
                for gap, follower in enumerate(visit.items[i + 1 : i + 1 + window], 1):
                    counts[follower] += 1 / gap
    return counts


def covisit(training, query, config):
    scores = Counter()
    for back, leader in enumerate(query.items[::-1][: config.latest_items], 1):
        for item, strength in followers_of(training, leader, config.window).items():
            scores[item] += strength / back
    return scores


def time_of(training, query):
    return query.times[-1] if query.times and training[0].times else max(visit.end for visit in training)


def candidates_of(training, items, now, count):
    """At equal distances the future comes first, and then whichever session is listed nearer to `now`."""

    def distance(visit):
        return abs(now - visit.end), visit.end <= now, -visit.number if visit.end <= now else visit.number

    return sorted((visit for visit in training if set(visit.items) & set(items)), key=distance)[:count]


def most_similar(candidates, similarity, count):
    return sorted(candidates, key=lambda visit: (similarity(visit), visit.end, visit.number))[-count:]


def sknn(training, query, config):
    def similarity(visit):
        ours, theirs = set(query.items), set(visit.items)
        return len(ours & theirs) / (
            len(ours | theirs) if config.similarity == "jaccard" else sqrt(len(ours) * len(theirs))
        )

    scores = Counter()
    candidates = candidates_of(training, query.items, time_of(training, query), config.candidates)
    for visit in most_similar(candidates, similarity, config.neighbours):
        for item in set(visit.items):
            scores[item] += similarity(visit)
    return scores


def vstan(training, query, config):
    now, past = time_of(training, query), past_of(training, query)
    earlier = [item for visit in past for item in visit.items]
    items = earlier[::-1][: max(config.extend_to - len(query.items), 0)][::-1] + query.items
    ours, last = last_positions(items), len(items) - 1
    weights = {item: exp((position - last) / config.query_decay) for item, position in ours.items()}
    ends = [visit.end for visit in training]
    by_days = config.recency_days and training[0].times
    horizon = config.recency_days * MICROSECONDS_A_DAY if by_days else config.recency_share * (max(ends) - min(ends))
    candidates = candidates_of(training, items, now, config.candidates)
    nearest = min((abs(now - visit.end) for visit in candidates), default=0)

    def similarity(visit):
        theirs = set(visit.items)
        cosine = sum(weights.get(item, 0) for item in sorted(theirs)) / sqrt(
            sum(w * w for w in weights.values()) * len(theirs)
        )
        boost = 1 + config.own_boost if visit.user == query.user != -1 else 1
        return cosine * exp(-(abs(now - visit.end) - nearest) / horizon) * boost

    scores, events = Counter(), Counter(item for visit in training for item in visit.items)
    for visit in most_similar(candidates, similarity, config.neighbours):
        theirs = last_positions(visit.items)
        shared = theirs.keys() & ours.keys()
        anchor, latest = max(map(theirs.get, shared)), max(map(ours.get, shared))
        for item, position in theirs.items():
            scores[item] += (
                similarity(visit)
                * exp(-abs(position - anchor) / config.neighbour_decay)
                * exp((latest - last) / config.match_decay)
                * (1 + config.idf_weight * max(0, log(len(training) / events[item])))
            )

    recency, resemblance = {}, Counter()
    if config.remind.recency:
        if query.times and training[0].times:
            uses = sorted((time, item) for visit in past for time, item in zip(visit.times, visit.items, strict=True))
            recency = {item: now / (now - time) for time, item in uses}
        else:
            recency = {item: 1 / (len(earlier) - position) for item, position in last_positions(earlier).items()}
    if config.remind.similarity:
        for visit in past[-config.remind.sessions :]:
            resemblance += Counter(dict.fromkeys(visit.items, similarity(visit)))
    if not recency and not resemblance:
        return scores
    final = Counter()
    for term, weight in ((scores, 1), (recency, config.remind.recency), (resemblance, config.remind.similarity)):
        for item, value in term.items():
            final[item] += weight * value / max(term.values())
    return final
