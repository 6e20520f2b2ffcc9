"""A transformer encoder over ragged rows, and the sequences that SASRec and BERT4Rec show it."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from nextitem.core.compiled import kernel
from nextitem.core.history import Past
from nextitem.core.ragged import lengths_of, offsets_of, row_of, spans
from nextitem.core.sessions import Queries
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.config import NetworkConfig, Share, Width
from nextitem.neural.device import to_device
from nextitem.neural.layers.fast import dropout

_DEVIATION = 0.02
_HIDDEN_SCORE = -1e30  # finite, because the mask is made by multiplying it with 0 or 1


class TransformerConfig(NetworkConfig):
    dim: Width = 64
    max_length: int = Field(50, ge=1, le=250)
    history: int = Field(30, ge=0, le=250)
    """How many of the latest events from a known user's earlier sessions stand in front of the session."""
    layers: int = Field(2, ge=1, le=24)
    """The number of transformer layers."""
    heads: int = Field(2, ge=1, le=64)
    """The number of attention heads, which must divide dim."""
    inner: Width = 256
    """The size of each layer's feed-forward part."""
    dropout: Share = 0.3
    """Dropout on the input, on attention weights and on each part's output."""

    space = Space(dropout=DROPOUT, layers=[1, 2, 3], history=[0, 10, 30, 60])

    @model_validator(mode="after")
    def _heads_divide_dim(self) -> "TransformerConfig":
        if self.dim % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide dim ({self.dim}). Change one of them.")
        return self


class Sequences(NamedTuple):
    """Each row's past, then its session, then any tokens that were appended."""

    offsets: np.ndarray  # [rows + 1]
    items: np.ndarray  # [tokens] int64, and 0 where a token was appended
    own: np.ndarray  # [events] where the events of the queries went

    @classmethod
    def of(cls, queries: Queries, past: Past, history: int, appended: int = 0) -> "Sequences":
        past_offsets, past_items = past.latest_items(history)
        offsets = offsets_of(lengths_of(past_offsets) + queries.lengths + appended)
        session_starts = offsets[:-1] + lengths_of(past_offsets)
        own = spans(session_starts, session_starts + queries.lengths)[1]
        items = np.zeros(offsets[-1], np.int64)
        items[spans(offsets[:-1], session_starts)[1]] = past_items
        items[own] = queries.items
        return cls(offsets, items, own)

    def distances_from(self, anchors: np.ndarray) -> np.ndarray:
        """[tokens] how far each token stands after its row's anchor, a flat position."""
        return np.arange(len(self.items)) - anchors.repeat(lengths_of(self.offsets))


class Transformer(nn.Module):
    """z = dropout(LN(e + p)), then in each layer z ← LN(z + Attention(z)) and z ← LN(z + W2 GELU(W1 z))."""

    def __init__(self, config: TransformerConfig, positions: int, causal: bool) -> None:
        super().__init__()
        self.causal, self.dropout = causal, config.dropout
        self.positions = nn.Parameter(torch.empty(positions, config.dim).normal_(std=_DEVIATION))
        self.norm = nn.LayerNorm(config.dim)
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.layers))

    def forward(self, inputs: Tensor, positions: np.ndarray, offsets: np.ndarray, wanted: np.ndarray) -> Tensor:
        """`inputs` [tokens, dim] → [wanted, dim], the outputs at those flat positions."""
        device = inputs.device
        shelves = _Shelves.of(offsets, self.causal, device)
        placed = inputs + self.positions.index_select(0, to_device(positions, device))
        states = dropout(self.norm(placed), self.dropout, self.training)
        for layer in self.layers[:-1]:
            states = layer(states, shelves, None)
        return self.layers[-1](states, shelves, to_device(wanted, device))


class _Shelves(NamedTuple):
    """Rows packed side by side on shelves as wide as the longest, so that short rows cost attention little padding."""

    tokens: Tensor  # [shelves · width] the token in each slot, and any token in an empty one
    slots: Tensor  # [tokens]
    mask: Tensor  # [shelves, 1, width, width] added to the scores, so that a token sees only its own row

    @classmethod
    def of(cls, offsets: np.ndarray, causal: bool, device: torch.device) -> "_Shelves":
        width = int(lengths_of(offsets).max())
        slots = spans(*_shelved(offsets, width))[1]
        tokens = np.zeros((slots[-1] // width + 1) * width, np.int64)
        rows = np.full(len(tokens), -1, np.float32)
        tokens[slots], rows[slots] = np.arange(len(slots)), row_of(offsets)
        owners = to_device(rows, device).view(-1, 1, width, 1)
        hidden = (owners - owners.mT).abs_()
        if causal:
            hidden += torch.ones(width, width, device=device).triu_(1)
        return cls(to_device(tokens, device), to_device(slots, device), hidden.clamp_(max=1).mul_(_HIDDEN_SCORE))


@kernel
def _shelved(offsets: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first and end slot. A row that does not fit in the rest of a shelf starts the next."""
    lengths = offsets[1:] - offsets[:-1]
    starts, free = np.empty_like(lengths), 0
    for row, length in enumerate(lengths):
        if free % width + length > width:
            free += width - free % width
        starts[row] = free
        free += length
    return starts, starts + lengths


class _Layer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, config.dropout
        self.project = nn.Linear(config.dim, 3 * config.dim)
        self.merge = nn.Linear(config.dim, config.dim)
        self.widen = nn.Linear(config.dim, config.inner)
        self.narrow = nn.Linear(config.inner, config.dim)
        self.after_attention, self.after_feed = nn.LayerNorm(config.dim), nn.LayerNorm(config.dim)
        for linear in (self.project, self.merge, self.widen, self.narrow):
            nn.init.normal_(linear.weight, std=_DEVIATION)
            nn.init.zeros_(linear.bias)

    def forward(self, states: Tensor, shelves: _Shelves, wanted: Tensor | None) -> Tensor:
        """[tokens, dim] → [tokens, dim], or [wanted, dim] where no later layer needs the rest."""
        dim, width = states.shape[1], shelves.mask.shape[-1]
        shelved = self.project(states).index_select(0, shelves.tokens).view(-1, width, 3, self.heads, dim // self.heads)
        queries, keys, values = shelved.permute(2, 0, 3, 1, 4).contiguous()  # each [shelves, heads, width, size]
        weights = torch.add(shelves.mask, queries @ keys.mT, alpha=(dim // self.heads) ** -0.5).softmax(-1)
        attended = (self._drop(weights) @ values).transpose(1, 2).reshape(-1, dim)
        slots = shelves.slots
        if wanted is not None:
            states, slots = states.index_select(0, wanted), slots.index_select(0, wanted)
        states = self.after_attention(states + self._drop(self.merge(attended.index_select(0, slots))))
        return self.after_feed(states + self._drop(self.narrow(nn.functional.gelu(self.widen(states)))))

    def _drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.dropout, self.training)
