"""From business rules on ids and catalogue values to arrays over a model's items."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from nextitem.core.catalogue import Catalogue
from nextitem.core.errors import NextItemError, unknown_name
from nextitem.core.ranker import Rules
from nextitem.core.reshaping import Cap, Shape
from nextitem.core.steering import Limits, Steering
from nextitem.core.vocabulary import UNKNOWN, Vocabulary, as_id

_REMEMBERED = 32
_PLAIN = (Rules(exclude_seen=False), Rules(exclude_seen=True))
_RULE_NAMES = set(Steering.model_fields)
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


class _Column:
    """A catalogue column as codes into its distinct values, so that a condition is tested once for each value."""

    def __init__(self, name: str, values: list[Any]) -> None:
        self.name, self.code_of = name, {value: code for code, value in enumerate(dict.fromkeys([None, *values]))}
        self.codes = np.array([self.code_of[value] for value in values], np.int32)  # 0 for no value

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.array([np.nan if isinstance(value, str | None) else value for value in self.code_of], np.float64)

    @cached_property
    def _texts(self) -> np.ndarray:
        return np.array([value if isinstance(value, str) else "" for value in self.code_of], np.dtypes.StringDType())

    def meets(self, condition: Any) -> np.ndarray:
        """[items] An item with no value is within no limits, and differs from every value."""
        if not isinstance(condition, Limits):
            return self._among(condition)[self.codes]
        passed = ~self._among(condition.not_)
        for limit, compare in ((condition.min, np.greater_equal), (condition.max, np.less_equal)):
            if limit is not None:
                passed &= self._compared(limit, compare)
        return passed[self.codes]

    def _among(self, wanted: Any) -> np.ndarray:
        found = np.zeros(len(self.code_of), bool)
        for value in wanted if isinstance(wanted, list) else [wanted]:
            # The reader made "42" a number or left it text, and the caller cannot know which.
            for spelling in (value, *_other_spellings(value)):
                if spelling in self.code_of:
                    found[self.code_of[spelling]] = True
                    break
        return found

    def _compared(self, limit: str | float, compare: np.ufunc) -> np.ndarray:
        holds_text = np.isnan(self._numbers).all() and len(self.code_of) > 1
        if holds_text and isinstance(limit, str):
            return compare(self._texts, limit) & (self._texts != "")
        if not holds_text:
            with suppress(ValueError, OverflowError):
                return compare(self._numbers, float(limit))
        kind = "text" if holds_text else "numbers"
        raise NextItemError(f"Column {self.name!r} holds {kind}, so its min and max cannot be {str(limit)[:60]}.")


def _other_spellings(value: Any) -> list[Any]:
    if isinstance(value, bool | None):
        return [] if value is None else [str(value).lower(), str(value)]
    if not isinstance(value, str):
        return [as_id(value)]
    text = " ".join(value.split())
    with suppress(ValueError):
        return [text, float(text)]
    return [text, _TRUTH.get(text.lower(), text)]


class Selector:
    def __init__(self, items: Vocabulary, catalogue: Catalogue) -> None:
        self._items, self._catalogue = items, catalogue
        self._columns: dict[str, _Column] = {}
        self._known: dict[tuple[Any, ...], Any] = {}  # least lately used first

    def rules(self, steering: Steering | None, exclude_seen: bool) -> Rules:
        """Equal rules mostly give the very same object, which lets their requests share a batch."""
        if steering is None or steering.is_idle:
            return _PLAIN[bool(exclude_seen)]
        spelled = steering.model_dump_json(include=_RULE_NAMES)
        return self._remembered((spelled, exclude_seen), lambda: self._compiled(steering, bool(exclude_seen)))

    def _remembered[Made](self, key: tuple[Any, ...], make: Callable[[], Made]) -> Made:
        made = self._known.pop(key, None)
        self._known[key] = made = make() if made is None else made
        if len(self._known) > _REMEMBERED:
            self._known.pop(list(self._known)[0], None)  # noqa: RUF015 (an iterator would trip over another thread)
        return made

    def _compiled(self, steering: Steering, exclude_seen: bool) -> Rules:
        mask = self._chosen(steering.allow, steering.where)
        if steering.exclude:
            mask &= ~self._chosen(steering.exclude, None)
        factors = np.ones(len(mask), np.float32) if steering.boost else None
        for boost in steering.boost or ():
            assert factors is not None
            chosen = self._chosen(boost.items, boost.where)
            factors[chosen] = (factors[chosen] * boost.factor).clip(1e-12, 1e12)
        caps = [Cap(self._column(name).codes, most) for name, most in (steering.cap or {}).items()]
        shape = Shape(len(mask), caps, factors) if caps or steering.boost else None
        return Rules(exclude_seen, None if mask.all() else mask, shape=shape)

    def _chosen(self, items: list[Any] | None, where: dict[str, Any] | None) -> np.ndarray:
        chosen = np.full(len(self._items), items is None)
        if items:
            indices = self._items.encode(map(as_id, items))
            chosen[indices[indices != UNKNOWN]] = True
        for name, condition in (where or {}).items():
            chosen &= self._remembered(("where", name, repr(condition)), partial(self._column(name).meets, condition))
        return chosen

    def _column(self, name: str) -> _Column:
        if name not in self._columns:
            if not self._catalogue.columns:
                raise NextItemError(
                    f"This model has no catalogue, so it has no column {name[:60]!r}. Give it one with "
                    "`nextitem update MODEL --catalogue items.csv`."
                )
            if name not in self._catalogue.columns:
                raise unknown_name("catalogue column", name[:60], self._catalogue.columns)
            self._columns[name] = _Column(name, self._catalogue.columns[name])
        return self._columns[name]
