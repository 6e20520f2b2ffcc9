"""SASRec."""

from nextitem.core.scorer import Sizes, TrainingData
from nextitem.neural.batch import Batch
from nextitem.neural.layers.history import History
from nextitem.neural.layers.transformer import Sequences, Transformer, TransformerConfig
from nextitem.neural.network import Encoding, Network


class SASRec(Network):
    """A causal transformer over the user's latest earlier events and then the session (Kang & McAuley, ICDM 2018).

    The session's first event always has the same position, whatever stands in front of it. That shows the network
    where the session begins, and lets one pass give every prefix.
    """

    Config = TransformerConfig
    one_pass = True

    def __init__(self, config: TransformerConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.history = History()
        self.encoder = Transformer(config, config.history + config.max_length, causal=True)

    def prepare(self, data: TrainingData) -> None:
        self.history.remember(data.sessions)

    def forward(self, batch: Batch) -> Encoding:
        sequences = Sequences.of(batch.queries, self.history(batch), self.config.history)
        positions = self.config.history + sequences.distances_from(sequences.own[batch.queries.offsets[:-1]])
        inputs = self.embedding(batch.tensor(sequences.items))  # [tokens, dim]
        return Encoding(self.encoder(inputs, positions, sequences.offsets, sequences.own[batch.read_positions]))
