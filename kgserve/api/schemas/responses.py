"""Response schemas. Lists are serialized with orjson, so their schemas only document them in OpenAPI."""

from datetime import datetime
from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from starlette.responses import Response

from kgserve.index.fields import convert_to_datetime
from kgserve.index.requests import Source
from kgserve.store.records import Property

JSON_MEDIA_TYPE = "application/json"


def build_json_response(content: object, status: int = 200) -> Response:
    return Response(orjson.dumps(content, option=orjson.OPT_UTC_Z), status, media_type=JSON_MEDIA_TYPE)


class Components(BaseModel):
    """The terms whose sum is the score. A version may have further ones."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float]

    cf: float = Field(description="Collaborative filtering: similarity of user and item embeddings.")
    attribute: float = Field(description="The user's preference for the item's attributes.")
    paths: float = Field(description="Nearest-neighbour scores, through shared users and attributes.")
    popularity: float = Field(default=0, description="Only if `source` is `popular`.")
    due: float = Field(default=0, description="The repurchase score. Only if `source` is `again`.")
    boost: float = Field(default=0, description="Only with `boost`.")
    interests: float = Field(default=0, description="Only with `interests`.")


class ItemContribution(BaseModel):
    item_id: str
    title: str | None
    contribution: float


class AttributeContribution(BaseModel):
    relation: str
    entity: str
    contribution: float


class Explanation(BaseModel):
    """The largest contributions to a score, in descending order."""

    history: list[ItemContribution]
    attributes: list[AttributeContribution]


class ListedItem(BaseModel):
    item_id: str
    title: str | None
    score: float | None = Field(description="Null only for an unknown id in a rank request.")
    components: Components | None
    because: Explanation | None = Field(default=None, description="Only with `explain`.")
    fields: dict[str, Any] | None = Field(
        default=None, description="Only with `fields`. A missing value is null."
    )
    pinned: bool = Field(default=False, description="Only on an item that a `pin` has placed.")


class ItemList(BaseModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "request_id": "5f0c1e7a9b2d4c68a3e1f07d2b9c4a51",
                    "model_version": "20270102-161500-3fa9",
                    "source": "personal",
                    "next_cursor": "q83vEioAAAA",
                    "items": [
                        {
                            "item_id": "42",
                            "title": "Dune",
                            "score": 1.31,
                            "components": {"cf": 0.52, "attribute": 0.47, "paths": 0.32},
                        }
                    ],
                }
            ]
        }
    )

    request_id: str = Field(description="Send it with the events that this list leads to.")
    model_version: str | None = Field(description="Null until a model is live.")
    source: Literal[Source, "external"]
    next_cursor: str | None = Field(description="Null on the last page.")
    items: list[ListedItem]
    item_id: str | None = Field(None, description="The history item of an `item_based` list.")
    item_title: str | None = Field(None, description="The title of that item.")
    placement: str | None = Field(None, description="The placement that was served, if any.")
    experiment: str | None = Field(None, description="Only while an experiment covers this list.")
    arm: str | None = Field(None, description="The user's arm in that experiment.")


class Page(BaseModel):
    sections: list[ItemList] = Field(description="In the order of the request. No product is in two.")


class EventReceipt(BaseModel):
    accepted: int
    duplicates: int


class StoredEvent(BaseModel):
    user_id: str
    item_id: str
    type: str
    value: float | None
    weight: float | None
    timestamp: datetime | None
    event_id: str | None
    order_id: str | None
    request_id: str | None


class EventPage(BaseModel):
    interactions: list[StoredEvent]
    next_cursor: str | None


EpochDatetime = Annotated[datetime, BeforeValidator(convert_to_datetime)]


class StoredItem(BaseModel):
    item_id: str
    title: str | None
    description: str | None
    url: str | None
    image: str | None
    published_at: EpochDatetime | None
    expires_at: EpochDatetime | None
    attributes: dict[str, list[str]]
    properties: dict[str, Property]
    entity: str | None
    group: str | None
    repeatable: bool
    hidden: bool
