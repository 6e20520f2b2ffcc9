"""COCO."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from nextitem.core.history import Past
from nextitem.core.index import end_times
from nextitem.core.ragged import lengths_of, offsets_of, row_of, spans
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.sessions import Queries
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch, Targets
from nextitem.neural.config import Count, Share, Weight
from nextitem.neural.gated import GatedConfig, GatedNetwork, TrainingBatch
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.history import History
from nextitem.neural.layers.host import HostArrays
from nextitem.neural.layers.plain_attention import attend
from nextitem.neural.losses.gated import log_totals
from nextitem.neural.network import Encoding
from nextitem.neural.table import ItemTable


class COCOConfig(GatedConfig):
    gate_dropout: Share = 0.2
    """Dropout on the gate's inputs."""
    user_dropout: Share = 0.0
    """The share of training cases whose user vector is withheld."""
    dropout: Share = 0.2
    """Dropout on the vectors of the session's items."""
    beta: Weight = 1.0
    """β, the weight of the self-supervised loss on the gate."""
    in_batch: bool = False
    """Take the softmax over the batch's items alone, as the authors do."""
    recent_items: int = Field(10, ge=1, le=200)
    """The length of the list of a user's latest items."""
    history_length: Count = 500
    """How many of the user's latest events the gate's labels and the boost look at."""
    neighbours: int = Field(9, ge=0, le=100)
    """How many sessions lend their user and recent list. 0 predicts from the user's own."""
    boost: Weight = 0.01
    """ε, added to the probability of the items that the user or a neighbour has used. The authors have 0.1."""

    space = Space(dropout=DROPOUT, beta=[0, 0.1, 1], boost=[0, 0.01, 0.1])


class _Neighbours(NamedTuple):
    rows: np.ndarray  # [found] the query
    slots: np.ndarray  # [found] from 0 in each row
    sessions: np.ndarray  # [found] in the history
    weights: np.ndarray  # [found] summing to 1 in each row


class COCO(GatedNetwork):
    """A gate between the session and the user, who is swapped for similar ones in prediction (Song et al., WWW 2023).

        c = Att(e_xt; e_x1..e_xt)        o(u, R) = Att(p_u; e_r for r in R), with R the user's latest earlier items
        z(v | u, R) = (λ(v) c + (1 − λ(v)) o)·e_v
        score(v) = softmax_v(Σ_n ω_n z(v | u_n, R_n)) + ε 1[v is x_1, or of the user's past or of a neighbour]

    The neighbours n are the latest training sessions whose R_n shares an item with R, and ω_n grows with how many and
    how recent those are. The gate learns to be high on items of the session and low on items of the user's past.
    Unlike the released code, this sees no later item of the session and no held-out session.
    """

    Config = COCOConfig

    def __init__(self, config: COCOConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.history = History()
        # The history's sessions in the order of their ends, with their pasts, and (item, session) keys of each R.
        self.timeline = HostArrays("sessions", "ends", "starts", "stops", "keys")

    def prepare(self, data: TrainingData) -> None:
        super().prepare(data)
        self.history.remember(data.sessions)
        known = self.history.known
        ends = end_times(data.sessions)[known.rows]
        order = np.argsort(ends, kind="stable")
        past = known.before(data.sessions.whole()[known.rows[order]].queries(1), training=True)
        offsets, items = past.latest_items(self.config.recent_items)
        keys = np.unique(_keys(items, row_of(offsets)))
        self.timeline.store(
            {"sessions": order, "ends": ends[order], "starts": past.starts, "stops": past.stops, "keys": keys}
        )

    def forward(self, batch: Batch) -> Encoding:
        vectors = dropout(self.embedding(batch.items), self.config.dropout, self.training)
        return Encoding(attend(vectors.index_select(0, batch.reads), vectors, batch.rows))

    def _outer(self, users: np.ndarray, past: Past, like: Batch) -> Tensor:
        """[n, d] o(u, R), which is p_u where R is empty."""
        offsets, items = past.latest_items(self.config.recent_items)
        tastes = self.users(like.tensor(users))
        recent = attend(tastes, self.embedding(like.tensor(items.astype(np.int64))), like.tensor(row_of(offsets)))
        return recent + tastes * like.tensor(lengths_of(offsets) == 0)[:, None]

    def loss(self, batch: Batch, targets: Targets) -> Tensor:
        assert isinstance(batch, TrainingBatch)
        config, queries, past = self.config, batch.queries, self.history(batch)
        sides = self.gate.sides(self(batch).sessions, self._outer(queries.users, past, batch))
        targets = batch.among_candidates(targets) if config.in_batch else targets
        logits = sides.own_logits(self.candidates(targets.items))
        loss = (log_totals(sides, logits, self.candidates(targets.negatives.items), targets) - logits).mean()
        if not config.beta:
            return loss
        # BCE(λ, in the session) + BCE(1 − λ, in the past) is twice the BCE of λ against the mean of two labels.
        offsets, items = past.latest_items(config.history_length)
        labels = batch.table(row_of(queries.offsets), queries.items) - batch.table(row_of(offsets), items)
        leans = sides.leans[:, None] + self.candidates(batch.tensor(batch.candidates)).leans
        return loss + 2 * config.beta * binary_cross_entropy_with_logits(leans, (batch.tensor(labels) + 1) / 2)

    def logits(self, batch: Batch, table: ItemTable) -> Tensor:
        queries, past, known, timeline = batch.queries, self.history(batch), self.history.known, self.timeline.arrays()
        found = self._neighbours(queries, past, timeline)
        sessions, cells = timeline["sessions"][found.sessions], (batch.tensor(found.rows), batch.tensor(found.slots))
        theirs = Past(known.sessions, known.rows, timeline["starts"], timeline["stops"])[found.sessions]
        # A row without neighbours keeps its own user and list, in its first slot.
        outer = self._outer(queries.users, past, batch)[:, None].repeat(1, int(found.slots.max(initial=0)) + 1, 1)
        outer[cells] = self._outer(known.sessions.users[sessions], theirs, batch)
        weights = outer.new_zeros(outer.shape[:2])
        weights[:, 0] = 1
        weights[cells] = batch.tensor(found.weights.astype(np.float32))

        scores = outer.new_empty(len(batch), 1, len(table.vectors))
        for rows, logits in self.logit_chunks(self.gate.sides(self(batch).sessions[:, None], outer), table):
            torch.bmm(weights[rows, None], logits, out=scores[rows])
        scores = self.probabilities(scores, batch.items.index_select(0, batch.reads))[:, 0]

        own_offsets, own = past.latest_items(self.config.history_length)
        lent = known.sessions.whole()[sessions].queries(self.config.history_length)
        boosted = (
            np.concatenate([np.arange(len(batch)), row_of(own_offsets), found.rows[row_of(lent.offsets)]]),
            np.concatenate([queries.items[queries.offsets[:-1]], own, lent.items], dtype=np.int64),
        )
        scores[tuple(map(batch.tensor, boosted))] += self.config.boost  # a repeated cell still gets it once
        return scores

    def _neighbours(self, queries: Queries, past: Past, timeline: dict[str, np.ndarray]) -> _Neighbours:
        count, length, keys = self.config.neighbours, self.config.recent_items, timeline["keys"]
        offsets, items = past.latest_items(length)
        rows = row_of(offsets)
        _, from_end = np.unique(_keys(rows, items)[::-1], return_index=True)
        last = len(items) - 1 - from_end  # the last position of each distinct item of each R
        rows, items = rows[last], items[last]
        importance = (length + 1 + last - offsets[rows + 1]) / length

        ended = np.full(len(queries), len(timeline["ends"]))
        if queries.started_at is not None and self.history.known.sessions.times is not None:
            ended = timeline["ends"].searchsorted(queries.started_at)
        # One of a row's latest neighbours is also among the latest holders of each item that it shares.
        stops = keys.searchsorted(_keys(items, ended[rows]))
        holder_offsets, holders = spans(np.maximum(keys.searchsorted(_keys(items, 0)), stops - count), stops)
        sources = row_of(holder_offsets)
        pairs, merged = np.unique(_keys(rows[sources], keys[holders] & _LOW), return_inverse=True)
        rows, weights = pairs >> 32, np.bincount(merged, importance[sources])
        slots = offsets_of(np.bincount(rows, minlength=len(queries)))[rows + 1] - 1 - np.arange(len(rows))
        rows, slots, sessions, weights = (part[slots < count] for part in (rows, slots, pairs & _LOW, weights))
        return _Neighbours(rows, slots, sessions, weights / np.bincount(rows, weights)[rows])


_LOW = 2**32 - 1


def _keys(major: np.ndarray, minor: np.ndarray | int) -> np.ndarray:
    return (major.astype(np.int64) << 32) + minor
