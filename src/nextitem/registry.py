"""Model names. A model file names its model, never a module, so loading one imports only what is listed here,
or what the user has installed as a model of that name.
"""

import re
from collections.abc import Callable
from importlib import import_module

from nextitem import plugins
from nextitem.core.errors import NextItemError, unknown_name
from nextitem.core.scorer import Scorer

DEFAULT_MODEL = "auto"

_MODELS = {
    "auto": "rerank.auto:Auto",
    "pop": "counting.pop:Pop",
    "recent": "counting.recent:Recent",
    "userpop": "counting.userpop:UserPop",
    "covisit": "counting.covisit:Covisit",
    "sknn": "counting.sknn:SKNN",
    "vstan": "counting.vstan:VSTAN",
    "attention": "neural.models.attention:Attention",
    "gru4rec": "neural.models.gru4rec:GRU4Rec",
    "gcegnn": "neural.models.gcegnn:GCEGNN",
    "dhcn": "neural.models.dhcn:DHCN",
    "cotrec": "neural.models.cotrec:COTREC",
    "fpmc": "neural.models.fpmc:FPMC",
    "narm": "neural.models.narm:NARM",
    "stamp": "neural.models.stamp:STAMP",
    "srgnn": "neural.models.srgnn:SRGNN",
    "sasrec": "neural.models.sasrec:SASRec",
    "bert4rec": "neural.models.bert4rec:BERT4Rec",
    "csrm": "neural.models.csrm:CSRM",
    "hgru4rec": "neural.models.hgru4rec:HGRU4Rec",
    "iirnn": "neural.models.iirnn:IIRNN",
    "insert": "neural.models.insert:INSERT",
    "coco": "neural.models.coco:COCO",
    "dtc": "neural.models.dtc:DTC",
}


def register[Model: type](name: str) -> Callable[[Model], Model]:
    """A decorator that makes a `Network` or a `Scorer` of your own a model like any other."""
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]{0,49}", name):
        raise NextItemError(f'Name the model in lower case, as in @nextitem.register("my_model"), and not {name!r}.')
    if name in _MODELS:
        raise NextItemError(f"{name} is a built-in model. Register yours under another name.")

    def add(model: Model) -> Model:
        _as_scorer(model)
        plugins.add(name, model)
        return model

    return add


def model_names() -> list[str]:
    return list(dict.fromkeys([*_MODELS, *plugins.names()]))


def plugin_of(name: str) -> plugins.Plugin | None:
    return None if name in _MODELS else plugins.find(name)


def check_present(name: str, origin: str | None) -> None:
    """For a model file. Both are its own words, so they are only looked up and shown."""
    if origin is not None and name not in model_names():
        raise NextItemError(
            f"This model file needs the plug-in {name!r} from {origin!r}, which is missing here. Install its package, "
            "or name its file, as in `nextitem --plugin FILE.py ...`. In Python, import that file first."
        )


def model_class(name: str) -> type:
    """The `Scorer` or `Network` that implements a model, imported on demand so that only networks pay for torch."""
    if plugin := plugin_of(name):
        return plugin.model
    if name not in _MODELS:
        raise unknown_name("model", name, model_names())
    module, attribute = _MODELS[name].split(":")
    return getattr(import_module(f"nextitem.{module}"), attribute)


def scorer_class(name: str) -> type[Scorer]:
    return _as_scorer(model_class(name))


def _as_scorer(model: type) -> type[Scorer]:
    if isinstance(model, type) and issubclass(model, Scorer):
        return model
    from nextitem.neural.network import Network
    from nextitem.neural.scorer import scorer_for

    if not isinstance(model, type) or not issubclass(model, Network):
        raise NextItemError(f"{model!r} is not a model. Derive it from nextitem.Network or nextitem.Scorer.")
    return scorer_for(model)  # type: ignore[arg-type]
