"""Model names. A model file names its model, never a module, so loading one imports only what is listed here."""

from importlib import import_module

from nextitem.core.errors import unknown_name
from nextitem.core.scorer import Scorer

DEFAULT_MODEL = "attention"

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


def model_names() -> list[str]:
    return list(_MODELS)


def model_class(name: str) -> type:
    """The `Scorer` or `Network` that implements a model, imported on demand so that only networks pay for torch."""
    if name not in _MODELS:
        raise unknown_name("model", name, _MODELS)
    module, attribute = _MODELS[name].split(":")
    return getattr(import_module(f"nextitem.{module}"), attribute)


def scorer_class(name: str) -> type[Scorer]:
    model = model_class(name)
    if issubclass(model, Scorer):
        return model
    from nextitem.neural.scorer import scorer_for

    return scorer_for(model)
