"""A model of your own. Try `nextitem --plugin examples/decay.py compare LOG --models decay,gru4rec --out results`."""

import torch
from pydantic import Field
from torch import nn

import nextitem


class DecayConfig(nextitem.NetworkConfig):
    half_life: float = Field(2.0, gt=0)
    """The number of events over which an item's weight halves."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """Dropout on the items' vectors."""

    space = nextitem.Space(half_life=nextitem.Span(0.5, 8.0, log=True), dropout=[0.0, 0.2, 0.4])


@nextitem.register("decay")
class Decay(nextitem.Network):
    """A mean of the session's items in which the older ones count less, through one layer."""

    Config = DecayConfig

    def __init__(self, config, sizes):
        super().__init__(config, sizes)  # makes self.embedding
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear(config.dim, config.dim)

    def forward(self, batch):
        # A batch lays its sessions end to end, with no padding.
        vectors = self.dropout(self.embedding(batch.items))  # [events, dim]
        weights = 0.5 ** (batch.ages[:, None] / self.config.half_life)  # [events, 1]; the latest event has age 0
        sums = vectors.new_zeros(len(batch), self.config.dim).index_add(0, batch.rows, weights * vectors)
        totals = weights.new_zeros(len(batch), 1).index_add(0, batch.rows, weights)
        return nextitem.Encoding(4 * torch.tanh(self.output(sums / totals)))  # [sessions, dim]


if __name__ == "__main__":
    nextitem.check_model("decay")
