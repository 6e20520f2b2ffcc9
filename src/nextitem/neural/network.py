"""What a network is, and the hooks that it may override."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nextitem.core.results import Explanation
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.sessions import Cases
from nextitem.neural.batch import Batch, Targets, one_pass_batches, separate_batches
from nextitem.neural.config import NetworkConfig
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.losses.softmax import Overrides, cross_entropy
from nextitem.neural.table import ItemTable


class Encoding(NamedTuple):
    sessions: Tensor  # [cases, d]
    overrides: Overrides | None = None


class Network(nn.Module):
    """Gives session vectors and item vectors, whose dot products are the logits.

    A subclass sets `Config` and writes `forward`. It owns no loop, optimiser, ranking or ids. Its parameters and
    buffers are what is saved; where a first axis runs over items or users, it grows with the vocabulary.
    """

    Config: ClassVar[type[NetworkConfig]] = NetworkConfig
    one_pass: ClassVar[bool] = False  # whether one run over a row gives the vector of each of its prefixes
    needs_users: ClassVar[bool] = False

    def __init__(self, config: Any, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.sizes = config, sizes
        self.embedding = Embedding(sizes.items, config.dim)

    def forward(self, batch: Batch) -> Encoding:
        raise NotImplementedError

    def item_vectors(self, items: Tensor) -> Tensor:
        """[n] → [n, d]: what sessions are scored against, and what SCL spreads apart."""
        return self.embedding(items)

    def item_bias(self, items: Tensor) -> Tensor | None:
        """[n] → [n], added to the logits."""
        return None

    def prepare(self, data: TrainingData) -> None:
        """Sets the buffers that come from training data, such as graphs. They may have any shape."""

    def propagate(self) -> None:
        """Computes what `forward` and `item_vectors` share. Called before each step, and once before any ranking."""

    def calibration(self) -> nn.Module | None:
        """A small part that acts only outside training, and is fitted on sessions that the rest has not yet seen."""
        return None

    def batches(self, cases: Cases, size: int, random: np.random.Generator) -> Iterator[tuple[Batch, Cases]]:
        """One shuffled pass over `cases`."""
        device = self.embedding.weight.device
        if self.one_pass:
            return one_pass_batches(cases, size, self.config.max_length, device, random)
        return separate_batches(cases[random.permutation(len(cases))], size, self.config.max_length, device)

    def loss(self, batch: Batch, targets: Targets) -> Tensor:
        """A step's loss without SCL. Override it to add terms, or to use other logits."""
        return self.cross_entropy(self(batch), targets)

    def logits(self, batch: Batch, table: ItemTable) -> Tensor:
        """[rows, items] the scores that are ranked. Override it for inference that differs from training."""
        sessions, overrides = self(batch)
        logits = table.logits(sessions)
        if overrides is not None:
            logits[overrides.cases, overrides.items] = overrides.logits
        return logits

    def explain(self, batch: Batch, table: ItemTable, items: Tensor) -> list[Explanation]:
        """Why each of `items` suits the batch's single row. Overriding it gives the model `recommend --explain`."""
        raise NotImplementedError

    @classmethod
    def sweeps(cls, config: Any) -> int:
        """How many tensors as large as the whole item table a step makes."""
        return 0

    def tables_and_shared(self) -> tuple[list[Embedding], list[nn.Parameter]]:
        """The embedding tables, and the weights that all items share."""
        tables = [module for module in self.modules() if isinstance(module, Embedding)]
        in_tables = {table.weight for table in tables}
        return tables, [weight for weight in self.parameters() if weight not in in_tables]

    def set_buffers(self, buffers: Mapping[str, Tensor]) -> None:
        for name, tensor in buffers.items():
            if not torch.equal(tensor, self.get_buffer(name)):
                owner, _, leaf = name.rpartition(".")
                setattr(self.get_submodule(owner), leaf, tensor)

    def cross_entropy(self, encoding: Encoding, targets: Targets) -> Tensor:
        items = torch.cat([targets.items, targets.negatives.items])
        counts = [len(targets.items), len(targets.negatives.items)]
        target_vectors, negative_vectors = self.item_vectors(items).split(counts)
        target_logits, negative_bias = (encoding.sessions * target_vectors).sum(1), None
        if (bias := self.item_bias(items)) is not None:
            target_bias, negative_bias = bias.split(counts)
            target_logits = target_logits + target_bias
        return cross_entropy(
            encoding.sessions, target_logits, negative_vectors, negative_bias, targets, encoding.overrides
        )
