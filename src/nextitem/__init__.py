"""Turns an event log into a trained and fairly evaluated next-item recommender."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nextitem.contract import check_model
    from nextitem.core.errors import NextItemError
    from nextitem.core.log import Log
    from nextitem.core.results import Recommendations
    from nextitem.core.scorer import Scorer
    from nextitem.core.space import Space, Span
    from nextitem.data.datasets.listing import datasets
    from nextitem.data.inspection import inspect
    from nextitem.data.reading import read
    from nextitem.data.simulator import simulate
    from nextitem.evaluation.result import Evaluation
    from nextitem.neural.batch import Batch
    from nextitem.neural.config import NetworkConfig
    from nextitem.neural.losses.scl import SCLLoss
    from nextitem.neural.network import Encoding, Network
    from nextitem.recommender import Recommender, load
    from nextitem.registry import register
    from nextitem.server.forgetting import forget
    from nextitem.studies.comparing import compare
    from nextitem.studies.reproducing import reproduce
    from nextitem.studies.tuning import tune
    from nextitem.workflow.applying import evaluate, recommend_sessions, write_recommendations
    from nextitem.workflow.cases import write_cases
    from nextitem.workflow.exporting import export
    from nextitem.workflow.listing import models
    from nextitem.workflow.outside import evaluate_table
    from nextitem.workflow.restocking import restock
    from nextitem.workflow.splitting import split
    from nextitem.workflow.training import train
    from nextitem.workflow.updating import update
    from nextitem.workflow.versions import rollback

# Names are imported on first use, so that `nextitem --help` does not wait for NumPy, DuckDB or torch.
_HOMES = {
    "Batch": "neural.batch",
    "Encoding": "neural.network",
    "Evaluation": "evaluation.result",
    "Log": "core.log",
    "Network": "neural.network",
    "NetworkConfig": "neural.config",
    "NextItemError": "core.errors",
    "Recommendations": "core.results",
    "Recommender": "recommender",
    "SCLLoss": "neural.losses.scl",
    "Scorer": "core.scorer",
    "Space": "core.space",
    "Span": "core.space",
    "check_model": "contract",
    "compare": "studies.comparing",
    "datasets": "data.datasets.listing",
    "evaluate": "workflow.applying",
    "evaluate_table": "workflow.outside",
    "export": "workflow.exporting",
    "forget": "server.forgetting",
    "inspect": "data.inspection",
    "load": "recommender",
    "models": "workflow.listing",
    "read": "data.reading",
    "recommend_sessions": "workflow.applying",
    "register": "registry",
    "reproduce": "studies.reproducing",
    "restock": "workflow.restocking",
    "rollback": "workflow.versions",
    "simulate": "data.simulator",
    "split": "workflow.splitting",
    "train": "workflow.training",
    "tune": "studies.tuning",
    "write_cases": "workflow.cases",
    "update": "workflow.updating",
    "write_recommendations": "workflow.applying",
}
__all__ = [
    "Batch",
    "Encoding",
    "Evaluation",
    "Log",
    "Network",
    "NetworkConfig",
    "NextItemError",
    "Recommendations",
    "Recommender",
    "SCLLoss",
    "Scorer",
    "Space",
    "Span",
    "check_model",
    "compare",
    "datasets",
    "evaluate",
    "evaluate_table",
    "export",
    "forget",
    "inspect",
    "load",
    "models",
    "read",
    "recommend_sessions",
    "register",
    "reproduce",
    "restock",
    "rollback",
    "simulate",
    "split",
    "train",
    "tune",
    "update",
    "write_cases",
    "write_recommendations",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nextitem' has no attribute {name!r}")
    return getattr(import_module(f"nextitem.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
