"""FPMC."""

import numpy as np
import torch
from torch import Tensor

from nextitem.core.scorer import Sizes
from nextitem.core.space import DROPOUT, Space
from nextitem.core.vocabulary import UNKNOWN
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig, Share, Weight
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.layers.fast import dropout
from nextitem.neural.network import Encoding, Network


class FPMCConfig(NetworkConfig):
    dropout: Share = 0.3
    """Dropout on the vectors of the latest item and of the user."""
    tie: Weight = 3.0
    """How much of an item's vector as a target goes into its vector as the latest item. 0 keeps them separate."""

    space = Space(dropout=DROPOUT)


class FPMC(Network):
    """A factorised Markov chain, plus matrix factorisation where there are users (Rendle et al., WWW 2010).

        logit(v) = l_t·b_v + p_u·a_v

    An unknown user has p_u = 0. l is stored as tie · b plus a free table, which can express the same models and lets
    a rare item learn from both of its roles. It is trained with a softmax, not with pairs.
    """

    Config = FPMCConfig
    one_pass = True

    def __init__(self, config: FPMCConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.shift = Embedding(sizes.items, config.dim, deviation=0)
        if sizes.users:
            self.users = Embedding(sizes.users, config.dim, deviation=0)
            self.tastes = Embedding(sizes.items, config.dim)

    def forward(self, batch: Batch) -> Encoding:
        queries, reads = batch.queries, batch.read_positions
        latest = batch.tensor(queries.items[reads].astype(np.int64))
        sessions = torch.add(self.shift(latest), self.embedding(latest), alpha=self.config.tie)  # [cases, dim]
        if self.sizes.users:
            users = queries.users.repeat(queries.lengths)[reads].astype(np.int64)
            known = batch.tensor((users != UNKNOWN).astype(np.float32))
            sessions = torch.cat([sessions, self.users(batch.tensor(users.clip(min=0))) * known[:, None]], 1)
        return Encoding(dropout(sessions, self.config.dropout, self.training))

    def item_vectors(self, items: Tensor) -> Tensor:
        vectors = self.embedding(items)
        return torch.cat([vectors, self.tastes(items)], 1) if self.sizes.users else vectors
