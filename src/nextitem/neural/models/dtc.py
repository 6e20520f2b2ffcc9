"""DTC."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from nextitem.core.index import SessionIndex
from nextitem.core.ragged import row_of, spans
from nextitem.core.results import Explanation
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.sessions import Queries
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.batch import Batch, Targets
from nextitem.neural.gated import GatedNetwork, TrainingBatch
from nextitem.neural.layers.fast import dropout, unit
from nextitem.neural.layers.gate import Candidates, Sides
from nextitem.neural.layers.host import HostArrays
from nextitem.neural.layers.plain_attention import attend
from nextitem.neural.layers.ragged import row_sum
from nextitem.neural.layers.readout_attention import AttentionReadout
from nextitem.neural.layers.reminders import Reminded, Reminders
from nextitem.neural.losses.gated import log_totals
from nextitem.neural.losses.softmax import Overrides
from nextitem.neural.matching import Pairs, match
from nextitem.neural.models.dtc_config import DTCConfig
from nextitem.neural.network import Encoding
from nextitem.neural.table import ItemTable

USER_SCALE = 4.0  # beside cosines, so that user vectors learn at the rate that suits item vectors
_SUPPORTED_DEPTH = 20


class _Extras(NamedTuple):
    """What the reminders add to the logits."""

    reminded: Reminded
    items: Tensor  # [pairs]
    logits: Tensor  # [pairs] before
    amounts: Tensor  # [pairs]


class DTC(GatedNetwork):
    """A gate between the session and the user's taste, trained on matched pairs of sessions (Song & Xing, 2024).

        h = Att(mean(e_x); e_x1..e_xt)        P(v | s, u) = softmax_v((λ(v) h + (1 − λ(v)) p_u)·e_v)

    1. Each training session s is matched with s′, the most similar session of another user.
    2. Both pass through the tower. The loss is ℓ(s) + α ℓ(s′) + β (m(s; s′) + m(s′; s)), where ℓ predicts the next
       item, and m teaches λ to be high when that item is in the session so far or in the other session.
    3. The K training sessions n most similar to the current one each lend their user:

        score(v) = ln((1 − μ) P(v | s, u) + μ Σ_n sim(s, n) P(v | s, u_n) / Σ_n sim(s, n))

    The paper's own prediction has μ = 1.
    """

    Config = DTCConfig
    config: DTCConfig

    def __init__(self, config: DTCConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.readout = AttentionReadout(config.dim, config.dropout) if config.encoder == "attention" else None
        self.reminders = Reminders(config.history_length, config.staleness) if config.reminders else None
        self.stored_index = HostArrays(*SessionIndex._fields)
        self.pairs: Pairs | None = None

    def prepare(self, data: TrainingData) -> None:
        super().prepare(data)
        config = self.config
        if config.alpha or config.beta or config.intervention:
            index = SessionIndex.of(data.sessions, self.sizes.items)
        if config.intervention:  # neighbours are then found as places in the index itself
            self.stored_index.store(index._replace(rows=np.arange(len(index.rows), dtype=np.int32)).to_arrays())
        if config.alpha or config.beta:
            random = np.random.default_rng(int(torch.randint(2**62, ())))
            self.pairs = Pairs.of(index, match(index, config.similarity, random), config.alpha)
        if self.reminders is not None:
            self.reminders.history.remember(data.sessions)
        counts = np.bincount(data.cases.prefixes.rows, minlength=len(data.sessions))
        even = counts.sum() / max(int(np.count_nonzero(counts)), 1) / counts.clip(1)
        self._case_weights = (even if config.average == "sessions" else np.ones(len(counts))).astype(np.float32)

    @cached_property
    def index(self) -> SessionIndex:
        return SessionIndex.from_arrays(self.stored_index.arrays())

    def calibration(self) -> nn.Module | None:
        return None if self.reminders is None else self.reminders.calibration

    def item_vectors(self, items: Tensor) -> Tensor:
        return unit(self.embedding(items)) if self.config.cosine else self.embedding(items)

    def forward(self, batch: Batch) -> Encoding:
        config = self.config
        if self.readout is not None:
            return Encoding(self.readout(batch, self.embedding).sessions * config.scale)
        vectors = dropout(self.item_vectors(batch.items), config.dropout, self.training)  # [events, d]
        means = row_sum(vectors, batch.rows, len(batch)) / batch.lengths[:, None]
        sessions = attend(means, vectors, batch.rows)
        return Encoding(unit(sessions) * config.scale if config.cosine else sessions)

    def tower(self, batch: Batch) -> Sides:
        return self._sides(self(batch).sessions, self._tastes(batch.tensor(batch.queries.users)))

    def _sides(self, session: Tensor, taste: Tensor) -> Sides:
        sides = self.gate.sides(session, taste)
        return sides if self.reminders is None else self.reminders.rescaled(sides)

    def _tastes(self, users: Tensor) -> Tensor:
        tastes = dropout(self.users(users), self.config.dropout, self.training)
        return tastes * USER_SCALE if self.config.cosine else tastes

    def _extras(self, batch: Batch, sides: Sides) -> _Extras | None:
        if self.reminders is None:
            return None
        reminded = self.reminders(batch)
        logits = sides.pair_logits(self.candidates(reminded.distinct), reminded.rows, reminded.columns)
        return _Extras(reminded, reminded.distinct.index_select(0, reminded.columns), logits, reminded.extras(logits))

    def loss(self, batch: Batch, targets: Targets) -> Tensor:
        assert isinstance(batch, TrainingBatch)
        sides, wanted, sessions = self.tower(batch), self.candidates(targets.items), batch.queries.numbers
        losses = self._prediction_losses(batch, sides, wanted, targets)
        if not self.training:  # the calibration's sessions, which have no partners
            return losses.mean()
        if self.pairs is not None:
            losses = losses * batch.tensor(self.pairs.weights[sessions])
            if self.config.beta:
                gate_losses = self._gate_losses(batch, sides, wanted, self.pairs)
                losses = losses + self.config.beta * batch.tensor(self.pairs.terms[sessions]) * gate_losses
        return (losses * batch.tensor(self._case_weights[sessions])).mean()

    def _prediction_losses(self, batch: TrainingBatch, sides: Sides, wanted: Candidates, targets: Targets) -> Tensor:
        form, logits, overrides = self.config.loss, sides.own_logits(wanted), None
        if form in ("binary", "softmax_and_negative"):
            steps = torch.randint(1, max(self.sizes.items, 2), targets.items.shape, device=batch.device)
            unwanted = sides.own_logits(self.candidates((targets.items + steps) % self.sizes.items))
        if form == "binary":
            return softplus(-logits) + softplus(unwanted)
        if form == "in_batch":
            targets = batch.among_candidates(targets)
        if (extras := self._extras(batch, sides)) is not None:
            cases = extras.reminded.rows
            overrides = Overrides(cases, extras.items, extras.logits + extras.amounts)
            is_target = extras.items == targets.items.index_select(0, cases)
            logits = logits + row_sum(extras.amounts * is_target, cases, len(batch))
        totals = log_totals(sides, logits, self.candidates(targets.negatives.items), targets, overrides)
        if form == "softmax_and_negative":
            return totals - logits - torch.log1p(-(unwanted - totals).clamp(max=-1e-3).exp())
        return totals - logits

    def _gate_losses(self, batch: TrainingBatch, sides: Sides, wanted: Candidates, pairs: Pairs) -> Tensor:
        queries = batch.queries
        rows = row_of(queries.offsets)
        if self.config.gate_labels == "target":
            labels = pairs.labels[queries.numbers, batch.targets]
            labels[rows[queries.items == batch.targets[rows]]] = 1
            return binary_cross_entropy_with_logits(sides.leans + wanted.leans, batch.tensor(labels), reduction="none")
        others = pairs.labels[queries.numbers].tocoo()
        labels = np.maximum(batch.table(others.row, others.col, others.data), batch.table(rows, queries.items))
        leans = sides.leans[:, None] + self.candidates(batch.tensor(batch.candidates)).leans
        return binary_cross_entropy_with_logits(leans, batch.tensor(labels), reduction="none").mean(1)

    def logits(self, batch: Batch, table: ItemTable) -> Tensor:
        direct = self.tower(batch)
        views, weights = self._views(batch, direct)
        scores = table.vectors.new_empty(len(batch), len(table.vectors))
        for rows, chances in self._predictions(batch, views, self._extras(batch, direct), table):
            torch.bmm(weights[rows, None], chances, out=scores[rows, None])
        return scores.clamp_(min=torch.finfo(scores.dtype).tiny).log_()

    def _views(self, batch: Batch, direct: Sides) -> tuple[Sides, Tensor]:
        """Each row's direct view and then those of its neighbours, [rows, 1 + K, ...], with their weights."""
        config, session, taste = self.config, direct.session[:, None], direct.taste[:, None]
        if not config.intervention:
            return Sides(session, taste, direct.leans[:, None]), session.new_ones(len(batch), 1)
        found, similarities = self.index.most_similar(batch.queries, config.neighbours, config.similarity)
        weights = similarities.clip(0)
        weights *= config.intervention / weights.sum(1, keepdims=True).clip(1e-30)
        own = np.where(found[:, :1] == UNKNOWN, 1, 1 - config.intervention).astype(np.float32)
        found, shape = found.clip(0).ravel(), (len(batch), config.neighbours, -1)
        if config.swap == "user":
            taste = torch.cat([taste, self._tastes(batch.tensor(self.index.users[found])).view(shape)], 1)
        else:
            ends = self.index.offsets[found + 1]
            offsets, entries = spans(np.maximum(self.index.offsets[found], ends - config.max_length), ends)
            theirs = Batch.of(Queries(offsets, self.index.items[entries], self.index.users[found]), batch.device)
            session = torch.cat([session, self(theirs).sessions.view(shape)], 1)
        return self._sides(session, taste), batch.tensor(np.concatenate([own, weights], 1))

    def _predictions(
        self, batch: Batch, views: Sides, extras: _Extras | None, table: ItemTable
    ) -> Iterator[tuple[slice, Tensor]]:
        """Slices of the rows, each with the probabilities [rows, 1 + K, items] of its views."""
        latest = batch.items.index_select(0, batch.reads)
        for rows, logits in self.logit_chunks(views, table):
            if extras is not None:
                pairs = slice(*extras.reminded.offsets[[rows.start, rows.start + len(logits)]])
                logits[extras.reminded.rows[pairs] - rows.start, :, extras.items[pairs]] += extras.amounts[pairs, None]
            yield rows, self.probabilities(logits, latest[rows])

    def explain(self, batch: Batch, table: ItemTable, items: Tensor) -> list[Explanation]:
        """A side's share is its part in lifting the item's direct logit above that of the average item."""
        direct, catalogue = self.tower(batch), self.catalogue(table)
        extras, gates = self._extras(batch, direct), direct.gates(catalogue)[0]
        parts = torch.stack([gates * table.logits(direct.session)[0], (1 - gates) * table.logits(direct.taste)[0]])
        if extras is not None:
            parts[1 - extras.reminded.in_session.long(), extras.items] += extras.amounts
        session, taste = (parts - parts.mean(1, keepdim=True)).clamp_(min=0)[:, items]
        taste_shares = taste / (session + taste).clamp_(min=1e-12)

        views, weights = self._views(batch, direct)
        chances = next(self._predictions(batch, views, extras, table))[1][0, 1:][weights[0, 1:] > 0]  # [found, items]
        bars = chances.topk(min(_SUPPORTED_DEPTH, chances.shape[1])).values[:, -1:]
        support = (chances[:, items] >= bars).sum(0)
        return [
            _explanation(*figures, len(chances))
            for figures in zip(taste_shares.tolist(), support.tolist(), strict=True)
        ]


def _explanation(taste_share: float, support: int, neighbours: int) -> Explanation:
    percent = round(100 * taste_share)
    reasons = [f"{100 - percent}% from this session", f"{percent}% from long-term taste"]
    if neighbours:
        reasons.append(f"supported by {support} of {neighbours} similar sessions")
    figures = {"session_share": 1 - taste_share, "taste_share": taste_share, "similar_sessions": support}
    return Explanation(reasons, figures)
