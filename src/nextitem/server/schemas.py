"""The bodies of requests and answers, from which the OpenAPI description is made."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, StrictInt, model_validator

from nextitem.core.steering import Checked, Id, Steering
from nextitem.core.vocabulary import as_id
from nextitem.server.options import MAX_BATCH, MAX_ID_LENGTH, MAX_K, MAX_LISTED, MAX_SESSION_ITEMS


def _kept_id(value: object) -> str:
    if type(value) not in (str, int, float) or not 0 < len(text := as_id(value)) <= MAX_ID_LENGTH:
        raise ValueError(f"it must be a number, or text of 1 to {MAX_ID_LENGTH} characters")
    return text


def _optional_id(value: object) -> str | None:
    return None if value is None or not as_id(value) else _kept_id(value)


_Name = Annotated[str, BeforeValidator(_kept_id, json_schema_input_type=str | float)]
_OptionalName = Annotated[str | None, BeforeValidator(_optional_id, json_schema_input_type=str | float | None)]


class Listing(Steering):
    k: StrictInt = Field(20, ge=1, le=MAX_K)
    """How many items to list."""
    allow: list[Id] | None = Field(None, max_length=MAX_LISTED)
    """Only these items may be listed."""
    exclude: list[Id] | None = Field(None, max_length=MAX_LISTED)
    """These items are never listed."""
    explain: StrictBool = False
    """Give each item's reasons, where the model can."""


class Recommend(Listing):
    model_config = ConfigDict(json_schema_extra={"examples": [{"items": ["sku-1", "sku-7"], "k": 5}]})

    items: list[Id] | None = Field(None, max_length=MAX_SESSION_ITEMS)
    """The session's item ids, oldest first. Without them, the events kept under session_id are used."""
    event_types: list[Id | None] | None = Field(None, max_length=MAX_SESSION_ITEMS)
    """One for each item, such as view or cart."""
    times: list[Id] | None = Field(None, max_length=MAX_SESSION_ITEMS)
    """One for each item: ISO 8601, or seconds or milliseconds since 1970."""
    session_id: _OptionalName = None
    """A session that was posted to /v1/events. Beside items, it only labels the log of what was shown."""
    user: _OptionalName = None
    """Whose session it is."""
    exclude_seen: StrictBool = False
    """List no item of the session."""


class Batch(Checked):
    model_config = ConfigDict(json_schema_extra={"examples": [{"requests": [{"items": ["sku-1"], "k": 2}]}]})

    requests: list[Recommend] = Field(max_length=MAX_BATCH)
    """Bodies of /v1/recommend."""


class Similar(Listing):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item_id": "sku-1", "k": 5}]})

    item_id: Id
    """The item whose page is shown."""


class Posted(Checked):
    model_config = ConfigDict(json_schema_extra={"examples": [{"session_id": "s1", "item_id": "sku-1", "position": 1}]})

    session_id: _Name
    """It must be no other visitor's."""
    item_id: _Name
    user: _OptionalName = None
    event_type: _OptionalName = None
    """Such as view, cart or purchase."""
    time: Id | None = None
    """ISO 8601, or seconds or milliseconds since 1970. Default: when the event arrives."""
    position: StrictInt | None = Field(None, ge=0, lt=2**53)
    """The event's place in its session. It orders events, and a retry with the same one counts once."""
    event_id: _OptionalName = None
    """A retry with the same one counts once."""


class Events(Checked):
    model_config = ConfigDict(json_schema_extra={"examples": [{"events": [{"session_id": "s1", "item_id": "sku-1"}]}]})

    events: list[Posted] = Field(max_length=MAX_BATCH)
    """Events of any sessions, oldest first. A single event may also be the whole body."""

    @model_validator(mode="wrap")
    @classmethod
    def _may_be_one(cls, body: Any, validate: Any) -> Self:
        return validate({"events": [body]} if isinstance(body, dict) and "events" not in body else body)


class _Answer(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Stamped(_Answer):
    model_version: str
    request_id: str


class Reasons(_Answer):
    reasons: list[str]
    figures: dict[str, float]


class Listed(_Answer):
    item_id: str
    score: float
    """It orders one list, and is no probability."""
    rank: int
    seen: bool
    """Whether the item is already in the session."""
    title: str | None
    explanation: Reasons | None = None


class Best(_Answer):
    items: list[Listed]
    unknown: list[str]
    """The session's items that the model has never seen."""
    fallback: str | None
    """"popular" when the model had nothing to go on."""


class Recommended(Stamped, Best):
    pass


class BatchAnswer(Stamped):
    results: list[Best]


class Accepted(Stamped):
    accepted: int
    duplicates: int
    ignored: int
    """Events of forgotten users."""


class Item(_Answer):
    item_id: str
    title: str | None
    attributes: dict[str, Any]


class Items(Stamped):
    items: list[Item]


class Description(Stamped):
    model: str
    written_at: str
    training: dict[str, Any]
    """What `nextitem train --json` printed."""
    catalogue_columns: list[str]
    event_types: list[str]
    explains: bool
    shows_users: bool
    limits: dict[str, int]


class Problem(Stamped):
    error: str
    """The cause and the remedy."""
