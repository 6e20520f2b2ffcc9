"""Our own network."""

import torch
from torch import Tensor, nn

from nextitem.core.scorer import Sizes, TrainingData
from nextitem.core.space import DROPOUT, Space, Span
from nextitem.core.trends import TRENDS
from nextitem.core.visits import FEATURES
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig, Rate, SCLConfig, Share
from nextitem.neural.layers.fast import unit
from nextitem.neural.layers.readout_attention import HIDDEN, AttentionReadout, small_network
from nextitem.neural.losses.softmax import Overrides
from nextitem.neural.network import Encoding, Network


class AttentionConfig(NetworkConfig):
    embedding_rate: Rate = 0.02
    scl: SCLConfig = SCLConfig(weight="auto")
    dropout: Share = 0.2
    """Dropout on the vectors of the session's items."""
    scale: Rate = 12.0
    """What cosines are multiplied by to give logits."""

    space = Space(dropout=DROPOUT, scale=Span(8.0, 24.0, log=True))


class Attention(Network):
    """An attention read-out with cosine logits, and a learned extra logit for returning to an item of the session.

        logit(v) = scale · cos(s, e_v) + 1[v in the session] · MLP(v's recency, its count, the session's length, …)

    Item vectors partly memorise their training sessions, so on those the cosine looks more reliable than it is. A
    calibration fitted on sessions that they have not seen therefore corrects the extra logit, and adds a bias from
    each item's recent popularity.
    """

    Config = AttentionConfig
    trends: Tensor

    def __init__(self, config: AttentionConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.readout = AttentionReadout(config.dim, config.dropout, sizes.event_types)
        self.returning = small_network(FEATURES + 2, HIDDEN, 1)
        self.corrections = nn.ModuleDict(
            {
                "returning": small_network(FEATURES + 2 + TRENDS, HIDDEN, 1, start=0),
                "popularity": small_network(TRENDS, HIDDEN, 1, start=0),
                "scale": small_network(FEATURES + TRENDS, HIDDEN, 1, start=0),
            }
        )
        self.register_buffer("trends", torch.zeros(sizes.items, TRENDS))

    def prepare(self, data: TrainingData) -> None:
        self.trends = torch.from_numpy(data.trends)

    def calibration(self) -> nn.Module:
        return self.corrections

    def item_vectors(self, items: Tensor) -> Tensor:
        return unit(self.embedding(items))

    def item_bias(self, items: Tensor) -> Tensor | None:
        return None if self.training else self.corrections["popularity"](self.trends[items])[:, 0]

    def forward(self, batch: Batch) -> Encoding:
        seen = self.readout(batch, self.embedding)
        cosines = (seen.sessions.index_select(0, seen.rows) * seen.vectors).sum(1, keepdim=True)  # [visits, 1]
        evidence = torch.cat([seen.features, 2 * cosines - 1, seen.weights[:, None]], 1)
        logits = self.config.scale * cosines + 3 * self.returning(evidence)
        sessions = seen.sessions * self.config.scale
        if not self.training:
            trends = self.trends[seen.items]
            logits = logits + self.corrections["returning"](torch.cat([evidence, trends], 1))
            factor = (0.3 * self.corrections["scale"](torch.cat([seen.features, trends], 1)[seen.latest])).exp()
            sessions = sessions * factor
            logits = logits * factor[seen.rows]
        return Encoding(sessions, Overrides(seen.rows, seen.items, logits[:, 0]))
