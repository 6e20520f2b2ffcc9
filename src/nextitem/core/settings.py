"""Settings that reject unknown keys, and their dotted spelling (`scl.weight`)."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from nextitem.core.errors import NextItemError, unknown_name
from nextitem.core.space import Space


class Settings(BaseModel):
    """Frozen settings. A field's docstring is its help text in `nextitem models`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
    space: ClassVar[Space] = Space()  # what `tune` tries, over the spaces of the base classes

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """A setting that only gets another default keeps its help text."""
        for name, field in cls.model_fields.items():
            inherited = (getattr(base, "model_fields", {}).get(name) for base in cls.__mro__)
            field.description = next((each.description for each in inherited if each and each.description), None)

    @classmethod
    def parse(cls, *layers: Mapping[str, Any]) -> Self:
        """The defaults, overridden by each layer in turn. Layers may be nested or dotted, and values may be text."""
        values = {name: value for name, value, _ in cls().describe()}
        for layer in layers:
            for name, value in dotted(layer):
                if name not in values:
                    raise unknown_name("setting", name, values)
                values[name] = value
        try:
            return cls.model_validate(_nested(values))
        except ValidationError as error:
            raise NextItemError(_explain(error, values)) from None

    def search_space(self) -> Space:
        """The spaces of this class, its bases and the groups that it nests, by dotted name."""
        found = Space()
        for name, group in self:
            if isinstance(group, Settings):
                found |= {f"{name}.{inner}": values for inner, values in group.search_space().items()}
        for base in reversed(type(self).__mro__):
            found |= vars(base).get("space", {})
        return Space({name: values for name, values in found.items() if values})

    def describe(self) -> Iterator[tuple[str, Any, FieldInfo]]:
        """Each setting's dotted name, value and field."""
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if isinstance(value, Settings):
                yield from ((f"{name}.{inner}", *rest) for inner, *rest in value.describe())  # type: ignore[misc]
            else:
                yield name, value, field


def dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in values.items():
        *groups, leaf = name.split(".")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[leaf] = value
    return tree


def _explain(error: ValidationError, values: Mapping[str, Any]) -> str:
    # A union reports one problem for each of its members, under the setting's path and the member's name.
    problems = [(".".join(map(str, problem["loc"])) + ".", problem["msg"]) for problem in error.errors()]
    for name, value in values.items():
        if reasons := [reason.lower() for path, reason in problems if path.startswith(f"{name}.")]:
            return f"Setting {name} cannot be {value!r}: {', or '.join(reasons)}."
    return problems[0][1].removeprefix("Value error, ")
