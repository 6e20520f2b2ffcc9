"""Business rules as a caller spells them. Python, the command line and HTTP all check them here."""

from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    ValidationError,
    model_validator,
)

from nextitem.core.errors import NextItemError, unknown_name
from nextitem.core.request import listed

MAX_LISTED = 1_000_000
MAX_CONDITIONS = 32


def _plain(value: Any) -> Any:
    """NumPy's scalars and arrays, and pandas' columns, as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def _plain_list(values: Any) -> Any:
    return values if isinstance(values, list | dict) else listed(_plain(values))


_Number = StrictInt | Annotated[StrictFloat, Field(allow_inf_nan=False)]
Id = Annotated[StrictStr | _Number, BeforeValidator(_plain)]
IdList = Annotated[list[Id], Field(max_length=MAX_LISTED), BeforeValidator(_plain_list)]
Value = StrictBool | StrictStr | _Number | None


class Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise cls.refusal(error) from None

    @classmethod
    def refusal(cls, error: ValidationError) -> NextItemError:
        """Of a union's complaints, the one that got deepest is the one about what the caller meant."""
        problem = max(error.errors(include_input=False), key=lambda problem: len(problem["loc"]))
        place = [str(part)[:60] for part in problem["loc"] if not _names_a_type(str(part))]
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            return unknown_name("field", place[0] if place else "", cls.model_fields)
        field = cls.model_fields.get(place[0]) if place else None
        advice = f" {' '.join(field.description.split())}" if field and field.description else ""
        cause = problem["msg"].removeprefix("Value error, ")
        return NextItemError(f"Cannot use {'.'.join(place) or 'the request'}: {cause[0].lower()}{cause[1:]}.{advice}")


def _names_a_type(part: str) -> bool:
    return "[" in part or part in ("str", "int", "float", "bool", "Limits", "constrained-str", "constrained-float")


class Limits(Checked):
    min: StrictStr | _Number | None = None
    """The least value. Text, such as an ISO date, compares alphabetically."""
    max: StrictStr | _Number | None = None
    """The greatest value."""
    not_: Value | list[Value] = Field(default_factory=list, alias="not")
    """Values to leave out."""


Where = Annotated[
    dict[str, Annotated[Value | list[Value] | Limits, BeforeValidator(_plain)]], Field(max_length=MAX_CONDITIONS)
]


class Boost(Checked):
    factor: Annotated[float, Field(ge=1e-6, le=1e6)]
    """An item's rank is divided by this, so 3 takes the ninth item to about third, and 0.5 the third to about sixth."""
    items: IdList | None = None
    where: Where | None = None

    @model_validator(mode="after")
    def _names_its_items(self) -> Self:
        if self.items is None and not self.where:
            raise ValueError("a boost needs items or where")
        return self


class Steering(Checked):
    allow: IdList | None = None
    """Only these items may be listed: a list of ids."""
    exclude: IdList | None = None
    """These items are never listed: a list of ids."""
    where: Where | None = None
    """Conditions on catalogue columns, each a value, a list of values, or an object with min, max or not."""
    cap: Annotated[dict[str, Annotated[int, Field(ge=1)]], Field(max_length=MAX_CONDITIONS)] | None = None
    """The most items that may share a value of a catalogue column, as in {"category": 2}."""
    boost: Annotated[list[Boost], Field(max_length=MAX_CONDITIONS)] | None = None
    """Items to move up or down, as in [{"factor": 2, "where": {"brand": "acme"}}, {"factor": 0.5, "items": ["a"]}]."""

    @property
    def is_idle(self) -> bool:
        return self.allow is None and not (self.exclude or self.where or self.cap or self.boost)
