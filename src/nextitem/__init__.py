"""Turns an event log into a trained and fairly evaluated next-item recommender."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nextitem.core.errors import NextItemError
    from nextitem.core.log import Log
    from nextitem.core.results import Recommendations
    from nextitem.data.datasets.listing import datasets
    from nextitem.data.inspection import inspect
    from nextitem.data.reading import read
    from nextitem.data.simulator import simulate
    from nextitem.evaluation.result import Evaluation
    from nextitem.recommender import Recommender, load
    from nextitem.studies.comparing import compare
    from nextitem.studies.reproducing import reproduce
    from nextitem.workflow.applying import evaluate, recommend_sessions, write_recommendations
    from nextitem.workflow.listing import models
    from nextitem.workflow.splitting import split
    from nextitem.workflow.training import train

# Names are imported on first use, so that `nextitem --help` does not wait for NumPy, DuckDB or torch.
_HOMES = {
    "Evaluation": "evaluation.result",
    "Log": "core.log",
    "NextItemError": "core.errors",
    "Recommendations": "core.results",
    "Recommender": "recommender",
    "compare": "studies.comparing",
    "datasets": "data.datasets.listing",
    "evaluate": "workflow.applying",
    "inspect": "data.inspection",
    "load": "recommender",
    "models": "workflow.listing",
    "read": "data.reading",
    "recommend_sessions": "workflow.applying",
    "reproduce": "studies.reproducing",
    "simulate": "data.simulator",
    "split": "workflow.splitting",
    "train": "workflow.training",
    "write_recommendations": "workflow.applying",
}
__all__ = [
    "Evaluation",
    "Log",
    "NextItemError",
    "Recommendations",
    "Recommender",
    "compare",
    "datasets",
    "evaluate",
    "inspect",
    "load",
    "models",
    "read",
    "recommend_sessions",
    "reproduce",
    "simulate",
    "split",
    "train",
    "write_recommendations",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nextitem' has no attribute {name!r}")
    return getattr(import_module(f"nextitem.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
