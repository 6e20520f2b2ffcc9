"""Turns an event log into a trained and fairly evaluated next-item recommender."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nextitem.core.errors import NextItemError
    from nextitem.core.log import Log
    from nextitem.data.inspection import inspect
    from nextitem.data.reading import read
    from nextitem.data.simulator import simulate
    from nextitem.evaluation.result import Evaluation
    from nextitem.recommender import Recommendations, Recommender, load
    from nextitem.workflow import evaluate, models, split, train

# Names are imported on first use, so that `nextitem --help` does not wait for NumPy, DuckDB or torch.
_HOMES = {
    "Evaluation": "evaluation.result",
    "Log": "core.log",
    "NextItemError": "core.errors",
    "Recommendations": "recommender",
    "Recommender": "recommender",
    "evaluate": "workflow",
    "inspect": "data.inspection",
    "load": "recommender",
    "models": "workflow",
    "read": "data.reading",
    "simulate": "data.simulator",
    "split": "workflow",
    "train": "workflow",
}
__all__ = [
    "Evaluation",
    "Log",
    "NextItemError",
    "Recommendations",
    "Recommender",
    "evaluate",
    "inspect",
    "load",
    "models",
    "read",
    "simulate",
    "split",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nextitem' has no attribute {name!r}")
    return getattr(import_module(f"nextitem.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
