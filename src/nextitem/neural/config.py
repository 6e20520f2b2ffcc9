"""The settings that every network has."""

from typing import Annotated, Literal

from pydantic import Field

from nextitem.core.scorer import ModelConfig
from nextitem.core.settings import Settings
from nextitem.core.space import Space, Span

Share = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0)]
Width = Annotated[int, Field(ge=1, le=4096)]
Count = Annotated[int, Field(ge=1)]


class SCLConfig(Settings):
    weight: Weight | Literal["auto"] = 0.0
    """β, the weight of the loss that spreads item vectors apart. 0 turns it off; auto chooses on validation data."""
    temperature: Rate = 0.1
    """τ. The lower it is, the more only the closest items repel each other."""
    form: Literal["sampled", "knn", "exact"] = "sampled"
    """Which items each item is compared with: a random sample, its nearest, or all."""
    sample: int = Field(512, ge=2)
    """How many items a step of the sampled and knn forms draws."""
    neighbours: int = Field(10, ge=2)
    """k of the knn form, which counts the item itself."""
    search_every: Count = 200
    """Steps between the knn form's neighbour searches."""

    space = Space(weight=[0, 0.1, 1, 10])


class NetworkConfig(ModelConfig):
    dim: Width = 100
    """The length of item vectors."""
    epochs: Count = 30
    """The most passes over the training cases. Training ends sooner once validation quality stops rising."""
    least_epochs: Count = 1
    """Validation ends training no sooner than this. At full rates its figures are noisy, and hide slow progress."""
    max_events: int = Field(30_000_000, ge=100)
    """The most events that training reads, over all its epochs. Of a longer log, it reads the newest once."""
    batch_size: Count | Literal["auto"] = "auto"
    """Cases a step. auto is 1,024, and less on small logs so that an epoch still has enough steps."""
    learning_rate: Rate = 0.003
    """Adam's rate for the weights that all items share."""
    embedding_rate: Rate = 0.01
    """The rate for the rows of embedding tables."""
    weight_decay: Weight = 0.0
    """Decoupled weight decay, on the rows that a step touches and on all shared weights."""
    negatives: int = Field(2048, ge=0)
    """Items drawn each step and shared by its cases. 0, or a catalogue no larger than this, means a full softmax."""
    negative_power: float = Field(0.5, ge=0, le=1)
    """Negatives are drawn in proportion to their count raised to this power."""
    scl: SCLConfig = SCLConfig()
    approximate: bool | Literal["auto"] = "auto"
    """Whether ranking takes its candidates from an index, and scores only those. auto: from 200,000 items on."""

    space = Space(
        dim=[64, 128, 200],
        learning_rate=Span(0.0005, 0.01, log=True),
        embedding_rate=Span(0.003, 0.05, log=True),
        weight_decay=[0, 0.01, 0.1],
    )
