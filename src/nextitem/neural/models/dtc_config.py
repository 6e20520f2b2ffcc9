"""The settings of `dtc`, and the paper's literal form."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from nextitem.core.index import Measure
from nextitem.core.space import DROPOUT, Space, Span
from nextitem.neural.config import Rate, Share, Weight, Width
from nextitem.neural.gated import GatedConfig

_PAPER = {
    "alpha": 0.4,
    "beta": 1.0,
    "intervention": 1.0,
    "neighbours": 10,
    "swap": "user",
    "loss": "softmax_and_negative",
    "average": "sessions",
    "gate_labels": "target",
    "cosine": False,
    "dropout": 0.0,
    "user_dropout": 0.0,
    "xavier": True,
    "dim": 64,
    "negatives": 0,
    "batch_size": 256,
    "epochs": 50,
    "learning_rate": 0.01,
    "embedding_rate": 0.01,
    "weight_decay": 0.0,
}
_BEST = {"encoder": "attention", "reminders": True, "scale": 16.0, "dropout": 0.2}
_PRESETS: dict[str, Mapping[str, Any]] = {"paper": _PAPER, "best": _BEST}


class DTCConfig(GatedConfig):
    preset: Literal["default", "paper", "best"] = "default"
    """paper is the paper's literal form. best adds the attention encoder and the reminders. Given settings win."""
    dim: Width = 128
    """The length of item and user vectors."""
    alpha: Weight = 0.1
    """α, the weight of the counterfactual tower. 0 removes that tower."""
    beta: Weight = 0.1
    """β, the weight of the self-supervised loss on the gate. With alpha also 0, nothing is matched."""
    intervention: float = Field(0.1, ge=0, le=1)
    """The share of the prediction that comes from similar sessions. The rest is the user's own, direct one."""
    neighbours: int = Field(10, ge=1, le=100)
    """K, how many similar sessions the intervention uses."""
    swap: Literal["user", "session"] = "user"
    """What a similar session lends: its user, who is put into this session, or its items, shown to this user."""
    similarity: Measure = "jaccard"
    """How the item sets of two sessions are compared."""
    loss: Literal["softmax", "softmax_and_negative", "in_batch", "binary"] = "softmax"
    """A softmax over the catalogue; that and −ln(1 − P) of a random item; a softmax over the batch's items; or a
    logistic loss on the target and a random item."""
    average: Literal["cases", "sessions"] = "cases"
    """What counts equally in the loss."""
    gate_labels: Literal["target", "candidates"] = "target"
    """Where the self-supervised loss trains the gate: at the target, or at every item of the batch."""
    encoder: Literal["mean", "attention"] = "mean"
    """The paper's attention around the session's mean, which ignores order, or the encoder of the attention model."""
    cosine: bool = True
    """Give item and session vectors a fixed length. Otherwise logits are plain dot products."""
    scale: Rate = 24.0
    """That length for session vectors, where item vectors have 1."""
    dropout: Share = 0.0
    """Dropout on the vectors of the session's items and of the user."""
    reminders: bool = False
    """Learn extra logits for the items of the session and of the user's past. This is not in the paper."""
    history_length: int = Field(500, ge=0, le=10_000)
    """How many of the user's latest events the reminders look at."""
    staleness: float = Field(0.3, ge=0, le=1)
    """The reminders train with up to this share of the user's past hidden, as the newest part is when serving."""

    space = Space(dropout=DROPOUT, scale=Span(8.0, 32.0, log=True), alpha=[0, 0.1, 0.4], intervention=[0, 0.1, 0.3])

    @classmethod
    def parse(cls, *layers: Mapping[str, Any]) -> Self:
        named = super().parse(*({"preset": layer["preset"]} for layer in layers if "preset" in layer))
        return super().parse(_PRESETS.get(named.preset, {}), *layers)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.reminders and self.loss != "softmax":
            raise ValueError("The reminders are learned inside the softmax. Set loss=softmax, or reminders=false.")
        if self.encoder == "attention" and not self.cosine:
            raise ValueError("The attention encoder gives cosines. Set cosine=true, or encoder=mean.")
        return self
