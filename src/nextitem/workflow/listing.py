"""Which models there are, with their settings."""

import textwrap
from dataclasses import dataclass
from inspect import cleandoc
from typing import TYPE_CHECKING, Any, NamedTuple

from nextitem.core.space import Space, Span
from nextitem.core.tables import data_frame, html_table
from nextitem.registry import DEFAULT_MODEL, model_names, scorer_class

if TYPE_CHECKING:
    import pandas as pd


class Setting(NamedTuple):
    default: Any
    help: str


@dataclass(frozen=True, repr=False)
class ModelInfo:
    name: str
    summary: str
    settings: dict[str, Setting]
    space: Space

    def __repr__(self) -> str:
        return self.describe(in_full=True)

    def describe(self, in_full: bool) -> str:
        lines = [f"{self.name}{' (the default)' if self.name == DEFAULT_MODEL else ''}: {self.summary}"]
        pairs = [f"{name}={str(setting.default).lower()}" for name, setting in self.settings.items()]
        if in_full:
            for pair, setting in zip(pairs, self.settings.values(), strict=True):
                lines.append(textwrap.fill(f"  {pair:<30} {setting.help}", 110, subsequent_indent=" " * 33))
        else:
            lines.append(textwrap.indent(textwrap.fill("  ".join(pairs), 106), "    "))
        if in_full and self.space:
            searched = "  ".join(f"{name}={_values(values)}" for name, values in self.space.items())
            lines.append(textwrap.fill(f"tune tries: {searched}", 110, subsequent_indent="  "))
        return "\n".join(lines)


class Models(list[ModelInfo]):
    def to_dict(self) -> dict[str, Any]:
        return {
            "models": [
                {
                    "name": model.name,
                    "summary": model.summary,
                    "settings": {name: setting._asdict() for name, setting in model.settings.items()},
                }
                for model in self
            ]
        }

    def to_frame(self) -> "pd.DataFrame":
        return data_frame(
            [
                {"model": model.name, "setting": name, **setting._asdict()}
                for model in self
                for name, setting in model.settings.items()
            ]
        )

    def _repr_html_(self) -> str:
        if len(self) != 1:
            return html_table(["model", "summary"], ([model.name, model.summary] for model in self))
        rows = ([name, *setting] for name, setting in self[0].settings.items())
        return html_table(["setting", "default", "meaning"], rows, [self[0].summary])

    def __repr__(self) -> str:
        return "\n\n".join(model.describe(in_full=len(self) == 1) for model in self)


def models(*names: str) -> Models:
    """The named models, or all of them. A single model is shown with the meaning of each setting."""
    return Models(_describe(name.lower()) for name in names or model_names())


def _describe(name: str) -> ModelInfo:
    model = scorer_class(name)
    summary = " ".join(cleandoc(model.__doc__ or "").partition("\n\n")[0].split())
    settings = {
        key: Setting(default, " ".join((field.description or "").split()))
        for key, default, field in model.Config().describe()
    }
    return ModelInfo(name, summary, settings, model.Config().search_space())


def _values(values: Span | list[Any]) -> str:
    return f"{values.low:g}..{values.high:g}" if isinstance(values, Span) else ",".join(map(str, values)).lower()
