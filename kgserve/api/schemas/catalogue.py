"""Request schemas of items and triples, with their limits."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    StringConstraints,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    with_config,
)
from typing_extensions import TypedDict

from kgserve.api.http.limits import MAX_TITLE_LENGTH, MAX_VALUES
from kgserve.api.schemas.requests import (
    BATCH_LIMIT,
    NO_NUL,
    STRICT,
    Entity,
    EntityText,
    Id,
    IdText,
)
from kgserve.service.list_rules import wrap_in_list
from kgserve.store.records import (
    MAX_DESCRIPTION_LENGTH,
    MAX_ENTITY_LENGTH,
    MAX_ITEM_TIME,
    MAX_URL_LENGTH,
    STOCK,
    Triple,
)

MIN_ITEM_TIME = datetime.min.replace(tzinfo=UTC).timestamp()


def _parse_item_time(value: object, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> float:
    """Convert to seconds since 1970. Pydantic reads a number above 2e10 as milliseconds."""
    if info.field_name == "expires_at" and isinstance(value, int | float) and 1 < value <= MAX_ITEM_TIME:
        return float(value)  # as milliseconds, a distant expiry would be in the 1970s
    time: datetime = handler(value)
    return min(max(time.replace(tzinfo=time.tzinfo or UTC).timestamp(), MIN_ITEM_TIME), MAX_ITEM_TIME)


def _merge_union_errors(value: object, handler: ValidatorFunctionWrapHandler) -> object:
    try:
        return handler(value)
    except ValueError:
        raise ValueError(
            f"must be a number, a boolean, a string of 1 to {MAX_ENTITY_LENGTH} characters, or a list of them"
        ) from None


VALUE_LIMIT = Field(max_length=MAX_VALUES)
Scalar = bool | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | EntityText
PropertyValue = Annotated[Scalar | Annotated[list[Scalar], VALUE_LIMIT], WrapValidator(_merge_union_errors)]
Entities = Annotated[
    list[Entity], VALUE_LIMIT, BeforeValidator(wrap_in_list, json_schema_input_type=Entity | list[Entity])
]
UrlText = Annotated[str, StringConstraints(max_length=MAX_URL_LENGTH, pattern=NO_NUL)]
ItemTime = Annotated[
    datetime,
    Strict(False),
    WrapValidator(_parse_item_time),
    WithJsonSchema({"type": ["string", "number"], "description": "ISO 8601, or seconds since 1970."}),
]
ITEM_EXAMPLE: dict[str, Any] = {
    "title": "Dune",
    "attributes": {"genre": ["Sci-Fi"]},
    "properties": {"stock": 3},
}


def _validate_stock(properties: dict[str, object]) -> dict[str, object]:
    if isinstance(properties.get(STOCK), str | list):
        raise ValueError(f"{STOCK} must be a number, true or false")
    return properties


@with_config(STRICT | ConfigDict(json_schema_extra={"examples": [ITEM_EXAMPLE]}))
class ItemBody(TypedDict, total=False):
    item_id: Annotated[Id, Field(description="If given, it must equal the id in the path.")]
    title: Annotated[str, StringConstraints(max_length=MAX_TITLE_LENGTH, pattern=NO_NUL)] | None
    description: Annotated[str, StringConstraints(max_length=MAX_DESCRIPTION_LENGTH, pattern=NO_NUL)] | None
    url: UrlText | None
    image: UrlText | None
    published_at: Annotated[ItemTime | None, Field(description="The item is ineligible before this time.")]
    expires_at: Annotated[ItemTime | None, Field(description="The item is ineligible from this time on.")]
    attributes: Annotated[dict[IdText, Entities | None], VALUE_LIMIT]
    properties: Annotated[dict[IdText, PropertyValue | None], VALUE_LIMIT, AfterValidator(_validate_stock)]
    entity: Entity | None
    group: Id | None
    repeatable: bool
    hidden: bool


@with_config(STRICT | ConfigDict(json_schema_extra={"examples": [{"item_id": "42", **ITEM_EXAMPLE}]}))
class ItemRow(ItemBody):
    item_id: Id  # type: ignore[misc]


@with_config(
    STRICT
    | ConfigDict(json_schema_extra={"examples": [{"head": "Dune", "relation": "author", "tail": "Herbert"}]})
)
class TripleBody(TypedDict):
    head: Entity
    relation: Id
    tail: Entity


ItemsBody = Annotated[list[ItemRow], BATCH_LIMIT]
TriplesBody = Annotated[
    list[Annotated[TripleBody, AfterValidator(lambda fields: Triple(**fields))]], BATCH_LIMIT
]
