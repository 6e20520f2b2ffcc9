"""A transformer encoder over ragged rows, and the sequences that SASRec and BERT4Rec show it."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from nextitem.core.history import Past
from nextitem.core.ragged import lengths_of, offsets_of, spans
from nextitem.core.sessions import Queries
from nextitem.core.space import DROPOUT, Space
from nextitem.neural.config import NetworkConfig, Share, Width
from nextitem.neural.device import to_device
from nextitem.neural.layers.fast import dropout
from nextitem.neural.layers.products import Linear
from nextitem.neural.layers.self_attention import Shelves, Wanted

_DEVIATION = 0.02
_BLOCK_TOKENS = 6144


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
    def _heads_divide_dim(self) -> TransformerConfig:
        if self.dim % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide dim ({self.dim}). Change one of them.")
        return self


class Sequences(NamedTuple):
    """Each row's past, then its session, then any tokens that were appended."""

    offsets: np.ndarray  # [rows + 1]
    items: np.ndarray  # [tokens] int64, and 0 where a token was appended
    own: np.ndarray  # [events] where the events of the queries went

    @classmethod
    def of(cls, queries: Queries, past: Past, history: int, appended: int = 0) -> Sequences:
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
        if not inputs.is_cpu or len(inputs) <= _BLOCK_TOKENS:
            return self._encode(inputs, positions, offsets, wanted)
        outputs, answered = [], []
        for rows in _blocks(lengths_of(offsets)):
            bounds, tokens = spans(offsets[rows], offsets[rows + 1])
            places = np.full(len(inputs), -1)
            places[tokens] = np.arange(len(tokens))
            answered.append(np.flatnonzero(places[wanted] >= 0))
            own = inputs.index_select(0, torch.from_numpy(tokens))
            outputs.append(self._encode(own, positions[tokens], bounds, places[wanted[answered[-1]]]))
        return torch.cat(outputs).index_select(0, torch.from_numpy(np.concatenate(answered).argsort()))

    def _encode(self, inputs: Tensor, positions: np.ndarray, offsets: np.ndarray, wanted: np.ndarray) -> Tensor:
        device = inputs.device
        placed = inputs + self.positions.index_select(0, to_device(positions, device))
        states = dropout(self.norm(placed), self.dropout, self.training)
        shelves = Shelves.of(offsets, self.causal, device)
        for layer in self.layers[:-1]:
            states = layer(states, shelves)
        return self.layers[-1](states, Wanted.of(offsets, wanted, self.causal, device))


def _blocks(lengths: np.ndarray) -> list[np.ndarray]:
    """Rows of like length, which need little padding, and few enough for their tensors to stay in a CPU's cache."""
    order = np.argsort(lengths, kind="stable")
    return np.split(order, 1 + np.flatnonzero(np.diff(lengths[order].cumsum() // _BLOCK_TOKENS)))


class _Layer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, config.dropout
        self.project = Linear(config.dim, 3 * config.dim)
        self.merge = Linear(config.dim, config.dim)
        self.widen = Linear(config.dim, config.inner)
        self.narrow = Linear(config.inner, config.dim)
        self.after_attention, self.after_feed = nn.LayerNorm(config.dim), nn.LayerNorm(config.dim)
        for linear in (self.project, self.merge, self.widen, self.narrow):
            nn.init.normal_(linear.weight, std=_DEVIATION)
            nn.init.zeros_(linear.bias)

    def forward(self, states: Tensor, layout: Shelves | Wanted) -> Tensor:
        """[tokens, dim] → [tokens, dim], or [wanted, dim] where no later layer needs the rest."""
        attended = layout.attend(self.project(states).view(len(states), 3, self.heads, -1), self._drop)
        if isinstance(layout, Wanted):
            states = states.index_select(0, layout.tokens)
        states = self.after_attention(states + self._drop(self.merge(attended)))
        return self.after_feed(states + self._drop(self.narrow(nn.functional.gelu(self.widen(states)))))

    def _drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.dropout, self.training)
