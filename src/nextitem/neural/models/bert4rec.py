"""BERT4Rec."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from nextitem.core.ragged import row_of
from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.space import Space, Span
from nextitem.neural.batch import Batch, Targets
from nextitem.neural.config import Share
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.layers.history import History
from nextitem.neural.layers.transformer import Sequences, Transformer, TransformerConfig
from nextitem.neural.network import Encoding, Network


class BERT4RecConfig(TransformerConfig):
    dropout: Share = 0.2
    masked: Share = 0.2
    """The chance that training hides an item, which must then be predicted from both sides."""
    last_only: float = Field(0.5, ge=0, le=1)
    """The share of training cases in which only the next item is hidden, as it is at prediction."""
    popular_start: bool = True
    """Whether each item's bias starts at its log count. From zero, the network can settle on popularity alone."""

    space = Space(masked=Span(0.1, 0.6))


class BERT4Rec(Network):
    """A transformer that fills in hidden items from both sides (Sun et al., CIKM 2019).

        logit(v) = LN(GELU(W z + b))·e_v + b_v        where z is the output at a mask token

    A sequence is the user's latest earlier events, the session, and a mask token for the next item. Positions count
    back from that token. The token has no row among the items, so it cannot be ranked.
    """

    Config = BERT4RecConfig

    def __init__(self, config: BERT4RecConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.history = History()
        self.bias = Embedding(sizes.items, 1, deviation=0)
        self.mask_token = nn.Parameter(torch.zeros(config.dim))
        self.encoder = Transformer(config, config.history + config.max_length + 1, causal=False)
        self.output = nn.Sequential(nn.Linear(config.dim, config.dim), nn.GELU(), nn.LayerNorm(config.dim))

    def prepare(self, data: TrainingData) -> None:
        self.history.remember(data.sessions)
        if self.config.popular_start:
            self.bias.weight.data[:, 0] = torch.from_numpy(np.log1p(data.item_counts))

    def item_bias(self, items: Tensor) -> Tensor:
        return self.bias(items)[:, 0]

    def forward(self, batch: Batch) -> Encoding:
        sequences = self._sequences(batch)
        return Encoding(self._fill_in(batch, sequences, sequences.offsets[1:] - 1))

    def loss(self, batch: Batch, targets: Targets) -> Tensor:
        """The mean over all mask tokens: the cases' own, and those that hide an earlier item."""
        sequences = self._sequences(batch)
        hidden = self._choose_hidden(sequences)
        filled = self._fill_in(batch, sequences, np.concatenate([sequences.offsets[1:] - 1, hidden]))
        at_next, at_hidden = filled.split([len(batch), len(hidden)])
        loss = self.cross_entropy(Encoding(at_next), targets)
        if not len(hidden):
            return loss
        earlier = Targets(batch.tensor(sequences.items[hidden]), targets.negatives, None)
        return torch.lerp(loss, self.cross_entropy(Encoding(at_hidden), earlier), len(hidden) / len(filled))

    def _sequences(self, batch: Batch) -> Sequences:
        return Sequences.of(batch.queries, self.history(batch), self.config.history, appended=1)

    def _choose_hidden(self, sequences: Sequences) -> np.ndarray:
        """Flat positions. They are drawn on the host, so that a GPU need not report how many there are."""
        rows = row_of(sequences.offsets)
        cloze = torch.rand(len(sequences.offsets) - 1).numpy() >= self.config.last_only  # [rows]
        chosen = cloze[rows] & (torch.rand(len(rows)).numpy() < self.config.masked)
        chosen[sequences.offsets[1:] - 1] = False
        return np.flatnonzero(chosen)

    def _fill_in(self, batch: Batch, sequences: Sequences, masks: np.ndarray) -> Tensor:
        """[masks, dim] with the mask token at the flat positions `masks`."""
        is_mask = np.zeros((len(sequences.items), 1), bool)
        is_mask[masks] = True
        inputs = torch.where(batch.tensor(is_mask), self.mask_token, self.embedding(batch.tensor(sequences.items)))
        positions = -sequences.distances_from(sequences.offsets[1:] - 1)
        return self.output(self.encoder(inputs, positions, sequences.offsets, masks))
