"""What to train, gathered from a settings file and from the caller, who wins."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from nextitem.core.errors import NextItemError
from nextitem.core.scorer import ModelConfig
from nextitem.core.settings import Settings
from nextitem.data.datasets.names import protocol_of
from nextitem.registry import DEFAULT_MODEL, scorer_class


class _Choices(Settings):
    model: str = DEFAULT_MODEL
    seed: int = Field(0, ge=0, lt=2**63)
    keep_reloads: bool = False
    target: str | None = None


@dataclass(frozen=True)
class Plan:
    model: str
    config: ModelConfig
    seed: int = 0
    keep_reloads: bool = False
    as_part: bool = False  # holds out as much as `auto` does, which can then take the fitted network as its own
    target: str | None = None  # the event type to predict
    trial: bool = False  # only its validation figures are wanted, so the held-out sessions are never learned


def make_plan(
    config: str | os.PathLike[str] | None, choices: Mapping[str, Any], settings: Mapping[str, Any], source: Any = None
) -> Plan:
    """`choices` holds `model`, `seed`, `keep_reloads` and `target`, each None where the caller left it open.

    A named dataset as the `source` brings defaults of its own.
    """
    layers = [{} if config is None else read_toml(Path(config)), settings]
    chosen = _Choices.parse(
        protocol_of(source),
        *({name: value for name, value in layer.items() if name in choices} for layer in layers),
        {name: value for name, value in choices.items() if value is not None},
    )
    model = chosen.model.lower()
    own = ({name: value for name, value in layer.items() if name not in choices} for layer in layers)
    return Plan(model, scorer_class(model).Config.parse(*own), chosen.seed, chosen.keep_reloads, target=chosen.target)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise NextItemError(f"Cannot read the settings file {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise NextItemError(
            f"The settings file {path} is not TOML in UTF-8: {error}. Write lines such as `scl.weight = 10`."
        ) from error
