"""Request schemas: ids, list options and events, with their limits."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any, NotRequired, Self
from urllib.parse import unquote

from fastapi import Path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    StringConstraints,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
    with_config,
)
from pydantic_core import PydanticCustomError
from typing_extensions import TypedDict

from kgserve.api.http.limits import MAX_BATCH_ROWS, MAX_IDS, MAX_K, MAX_SECTIONS
from kgserve.index.requests import Source
from kgserve.service.list_rules import RuleOptions, wrap_in_list
from kgserve.store.events import validate_event
from kgserve.store.records import MAX_ENTITY_LENGTH, MAX_ID_LENGTH, Event
from kgserve.store.settings import Settings

STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
QUERY_CONFIG = STRICT | ConfigDict(strict=False)  # query parameters are strings, and need conversion
NO_NUL = r"^[^\x00]*$"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"  # of experiments, arms and placements
VALID_YEARS = range(1900, 9000)


def _convert_integer_to_string(value: object) -> object:
    return str(value) if type(value) is int else value


def _convert_to_epoch_seconds(timestamp: datetime) -> float:
    if timestamp.year not in VALID_YEARS:
        raise ValueError(f"must be in the years {VALID_YEARS.start} to {VALID_YEARS.stop - 1}")
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()


IdText = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=NO_NUL)]
Id = Annotated[IdText, BeforeValidator(_convert_integer_to_string, json_schema_input_type=IdText | int)]
EntityText = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ENTITY_LENGTH, pattern=NO_NUL)]
Entity = Annotated[
    EntityText, BeforeValidator(_convert_integer_to_string, json_schema_input_type=EntityText | int)
]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]
# Routes match the percent-encoded path, so that an id may contain a slash.
PathId = Annotated[
    IdText,
    BeforeValidator(lambda text: unquote(text, errors="strict")),
    Path(description="Your own id, percent-encoded."),
]
Timestamp = Annotated[
    datetime,
    Strict(False),
    AfterValidator(_convert_to_epoch_seconds),
    WithJsonSchema(
        {"type": ["string", "number"], "description": "ISO 8601, or seconds since 1970. UTC by default."}
    ),
]


class RankingOptions(RuleOptions):
    """The options that a placement can store."""

    k: int = Field(default=10, ge=1, le=MAX_K, description="The number of items to return.")
    exclude: Ids = Field(default=[], description="Item ids to exclude, with their variants.")
    include_seen: bool = Field(default=False, description="Also return items that the user has seen.")
    diversity: float = Field(
        default=0, ge=0, le=1, description="0 ranks by score only; 1 maximizes the variety of attributes."
    )
    explain: bool = Field(default=False, description="Add the largest contributions to each score.")


class ListOptions(RankingOptions):
    placement: str | None = Field(
        default=None,
        pattern=NAME_PATTERN,
        description="Start from this placement's options. Its filters always apply.",
    )
    cursor: str = Field(default="", max_length=8192, description="The `next_cursor` of the previous page.")

    @cached_property
    def canonical(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class UserListOptions(ListOptions):
    user_id: Id | None = Field(default=None, description="Exclude this user's seen and disliked items.")


class VisitorRequest(ListOptions):
    model_config = ConfigDict(json_schema_extra={"examples": [{"history": ["42", "7"], "k": 5}]})

    user_id: Id | None = None
    history: Ids = Field(default=[], description="Items that a visitor has viewed. They are not stored.")

    @model_validator(mode="after")
    def _require_user_or_history(self) -> Self:
        if self.user_id is None and "history" not in self.model_fields_set:
            raise ValueError("user_id or history is required")
        return self


class BasketRequest(UserListOptions):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item_ids": ["42", "7"], "k": 5}]})

    item_ids: Ids


class SectionRequest(ListOptions):
    source: Source | None = Field(default=None, description="By default the placement's, or `personal`.")
    item_id: Id | None = Field(default=None, description="The item of a `similar` section.")
    item_ids: Ids = Field(default=[], description="The basket of a `together` section.")

    @model_validator(mode="after")
    def _require_source_or_placement(self) -> Self:
        if self.source is None and self.placement is None:
            raise ValueError("source or placement is required")
        return self

    def get_item_ids(self) -> list[str]:
        return self.item_ids if self.item_id is None else [self.item_id, *self.item_ids]


class PageRequest(BaseModel):
    model_config = STRICT | ConfigDict(
        json_schema_extra={
            "examples": [
                {"user_id": "u1", "sections": [{"source": "personal", "k": 5}, {"source": "latest"}]}
            ]
        }
    )

    user_id: Id | None = None
    history: Ids = Field(default=[], description="Items that a visitor has viewed. They are not stored.")
    sections: list[SectionRequest] = Field(min_length=1, max_length=MAX_SECTIONS)


class RankRequest(BaseModel):
    model_config = STRICT | ConfigDict(json_schema_extra={"examples": [{"item_ids": ["42", "7", "19"]}]})

    item_ids: Ids
    explain: bool = False


class MergeRequest(BaseModel):
    model_config = STRICT | ConfigDict(json_schema_extra={"examples": [{"from": "visitor-8c1f"}]})

    visitor_id: Id = Field(alias="from")


class PageOptions(BaseModel):
    model_config = QUERY_CONFIG

    limit: int = Field(default=100, ge=1, le=MAX_K)
    cursor: str = Field(
        default="", pattern="^[0-9]{0,18}$", description="The `next_cursor` of the previous page."
    )


@with_config(
    STRICT | ConfigDict(json_schema_extra={"examples": [{"user_id": "u1", "item_id": "42", "type": "like"}]})
)
class EventBody(TypedDict):
    user_id: NotRequired[Annotated[Id | None, Field(description="Optional only with `order_id`.")]]
    item_id: Id
    type: NotRequired[IdText | None]
    value: NotRequired[Annotated[float | None, Field(description="A rating, or a quantity.")]]
    weight: NotRequired[
        Annotated[
            float | None, Field(ge=0, description="Multiplies the type's weight, such as a play count.")
        ]
    ]
    timestamp: NotRequired[Timestamp | None]
    event_id: NotRequired[Annotated[Id | None, Field(description="An idempotency key.")]]
    order_id: NotRequired[Id | None]
    request_id: NotRequired[Annotated[Id | None, Field(description="The id of the list that led to it.")]]


def _build_event(fields: dict[str, Any], info: ValidationInfo[Settings]) -> Event:
    fields["type"] = fields.get("type") or "view"
    event = Event(fields.pop("user_id", None), **fields)
    if error := validate_event(event, info.context):
        raise PydanticCustomError("event", "{reason}", {"field": error[0], "reason": error[1]})
    return event


BATCH_LIMIT = Field(max_length=MAX_BATCH_ROWS)
EventsBody = Annotated[
    list[Annotated[EventBody, AfterValidator(_build_event)]],
    BATCH_LIMIT,
    BeforeValidator(wrap_in_list, json_schema_input_type=EventBody | Annotated[list[EventBody], BATCH_LIMIT]),
]
