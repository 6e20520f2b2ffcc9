from typing import Literal

import pytest
from pydantic import Field

from nextitem.core.errors import NextItemError
from nextitem.core.settings import Settings


class Inner(Settings):
    weight: float | Literal["auto"] = "auto"
    temperature: float = Field(0.1, gt=0)


class Outer(Settings):
    epochs: int = Field(3, ge=1)
    """How long to train."""
    inner: Inner = Inner(temperature=0.5)


def test_later_layers_win_and_may_be_nested_dotted_or_text():
    parsed = Outer.parse({"epochs": 5, "inner": {"weight": 1}}, {"inner.weight": "2.5"})
    assert parsed == Outer(epochs=5, inner=Inner(weight=2.5, temperature=0.5))
    assert Outer.parse(parsed.model_dump()) == parsed


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"epoch": 1}, "Did you mean 'epochs'"),
        ({"inner": {"wieght": 1}}, "Did you mean 'inner.weight'"),
        ({"epochs": "0"}, "epochs cannot be '0'.*greater than or equal to 1"),
        ({"inner.temperature": "nan"}, "inner.temperature cannot be 'nan'"),
        ({"inner.weight": "much"}, "inner.weight cannot be 'much'.*number.*'auto'"),
    ],
)
def test_a_bad_setting_is_refused_by_name(values, message):
    with pytest.raises(NextItemError, match=message):
        Outer.parse(values)


def test_settings_describe_themselves():
    described = [(name, value, field.description) for name, value, field in Outer().describe()]
    assert described == [
        ("epochs", 3, "How long to train."),
        ("inner.weight", "auto", None),
        ("inner.temperature", 0.5, None),
    ]
