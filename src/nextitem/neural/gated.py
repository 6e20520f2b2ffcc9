"""What COCO and DTC share: user vectors, the gate, and a softmax on either side of training."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.sessions import Cases
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.batch import Batch, Negatives, Targets
from nextitem.neural.config import NetworkConfig, Rate, Share, Width
from nextitem.neural.layers.gate import Candidates, Gate, Sides
from nextitem.neural.layers.users import UserEmbedding
from nextitem.neural.losses.softmax import ABSENT
from nextitem.neural.network import Network
from nextitem.neural.table import ItemTable

_CHUNK_CELLS = 2_000_000  # of the [rows, neighbours, items] logits, so that they stay in the processor's cache


class GatedConfig(NetworkConfig):
    dim: Width = 64
    """The length of item and user vectors."""
    embedding_rate: Rate = 0.02
    """The rate for the rows of embedding tables."""
    negatives: int = Field(1024, ge=0)
    """Items drawn each step and shared by its cases. 0, or a catalogue no larger than this, means a full softmax."""
    gate_dropout: Share = 0.0
    """Dropout on the gate's inputs."""
    user_dropout: Share = 0.1
    """The share of training cases whose user vector is withheld, which prepares the model for unknown users."""
    xavier: bool = False
    """Start item and user vectors from Xavier's uniform distribution. Otherwise user vectors start at zero."""

    space = Space(user_dropout=DROPOUT)


@dataclass(frozen=True, eq=False)
class TrainingBatch(Batch):
    """A batch that also has its targets in main memory, for losses whose labels are looked up there."""

    targets: np.ndarray  # [cases]

    @cached_property
    def candidates(self) -> np.ndarray:
        """The distinct items of the batch, rising."""
        return np.union1d(self.queries.items, self.targets).astype(np.int64)

    def among_candidates(self, targets: Targets) -> Targets:
        """`targets` for a softmax over the items of the batch alone."""
        items = self.tensor(self.candidates)
        return targets._replace(negatives=Negatives(items, torch.zeros(len(items), device=self.device)))

    def table(self, rows: np.ndarray, items: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """[cases, candidates] float32: `values`, or 1, at the pairs (`rows`, `items`) whose item is a candidate."""
        table = np.zeros((len(self), len(self.candidates)), np.float32)
        columns = self.candidates.searchsorted(items).clip(max=len(self.candidates) - 1)
        found = self.candidates[columns] == items
        table[rows[found], columns[found]] = 1 if values is None else values[found]
        return table


class GatedNetwork(Network):
    """Its `forward` gives session vectors, and its own `loss` and `logits` bring in the user."""

    needs_users = True
    keeps_reloads: Tensor

    def __init__(self, config: Any, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.users = UserEmbedding(sizes.users, config.dim, config.user_dropout)
        self.gate = Gate(config.dim, config.gate_dropout)
        self._catalogue: Candidates | None = None
        self.register_buffer("keeps_reloads", torch.tensor(True))
        if config.xavier:
            for table in (self.embedding, self.users):
                torch.nn.init.xavier_uniform_(table.weight)

    def prepare(self, data: TrainingData) -> None:
        self.keeps_reloads = torch.tensor(data.keep_reloads)

    def batches(self, cases: Cases, size: int, random: np.random.Generator) -> Iterator[tuple[Batch, Cases]]:
        for batch, chosen in super().batches(cases, size, random):
            yield (
                TrainingBatch(batch.queries, batch.read_positions, batch.device, chosen.targets, source=batch.source),
                chosen,
            )

    def candidates(self, items: Tensor) -> Candidates:
        return self.gate.candidates(self.item_vectors(items))

    def catalogue(self, table: ItemTable) -> Candidates:
        """Kept for as long as the table is, which is made anew whenever the network has learned."""
        if self._catalogue is None or self._catalogue.vectors is not table.vectors:
            self._catalogue = self.gate.candidates(table.vectors)
        return self._catalogue

    def logit_chunks(self, sides: Sides, table: ItemTable) -> Iterator[tuple[slice, Tensor]]:
        """Slices of the rows of `sides` [rows, k, ...], each with its logits [rows, k, items]."""
        catalogue, (count, k) = self.catalogue(table), sides.leans.shape
        height = max(_CHUNK_CELLS // (k * len(table.vectors)), 4) if table.vectors.is_cpu else max(count // k, 1)
        for start in range(0, count, height):
            rows = slice(start, start + height)
            yield rows, sides.take(rows).logits(catalogue)

    def probabilities(self, logits: Tensor, latest: Tensor) -> Tensor:
        """The softmax of `logits` [rows, k, items], in place.

        Where reloads were never targets, nothing has trained the logit of each row's `latest` item, so it gets none.
        """
        if not self.keeps_reloads:
            logits.scatter_(2, latest[:, None, None].expand(-1, logits.shape[1], 1), ABSENT)
        return torch.softmax(logits, 2, out=logits)
