"""The settings of `auto`."""

from pydantic import Field

from nextitem.core.scorer import ModelConfig
from nextitem.neural.models.attention import AttentionConfig
from nextitem.rerank.sources import MAIN, SOURCES, Candidates


class AutoConfig(AttentionConfig):
    """The settings of `attention` go to that source."""

    candidates: Candidates = Candidates()
    ranker_epochs: int = Field(3, ge=1)
    """The ranker's passes over the newest sessions."""
    least_cases: int = Field(2000, ge=50)
    """With fewer held-out cases than this, the best single model is used in place of the ranker."""

    def of_source(self, name: str) -> ModelConfig:
        config = SOURCES[name].scorer.Config
        shared = (
            set(config.model_fields)
            if name == MAIN
            else {"max_length", "epochs", "max_events"} & set(config.model_fields)
        )
        own, given = SOURCES[name].settings, self.model_dump(include=shared)
        fewer = {"epochs": min(own["epochs"], self.epochs)} if "epochs" in own else {}
        return config.parse(own, given, fewer)
