"""TypedDict schemas of the JSON request and response bodies. At run time they are plain dicts."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NotRequired, Required, TypedDict

Source = Literal["personal", "similar", "together", "again", "popular", "trending", "latest", "item_based"]
Id = str | int  # an integer is equivalent to its decimal string
Scalar = str | float | bool
Property = Scalar | Sequence[Scalar]


class Event(TypedDict, total=False):
    user_id: Id | None  # optional only for a guest order
    item_id: Required[Id]
    type: str
    value: float | None
    weight: float | None  # 0 or more; multiplies the weight of the type
    timestamp: datetime | str | float | None
    event_id: Id | None
    order_id: Id | None
    request_id: str | None


class EventWriteResult(TypedDict):
    accepted: int
    duplicates: int


class EventPage(TypedDict):
    interactions: list[Event]
    next_cursor: str | None


class ItemFields(TypedDict, total=False):
    title: str | None
    description: str | None
    url: str | None
    image: str | None
    published_at: datetime | str | float | None
    expires_at: datetime | str | float | None
    attributes: Mapping[str, Id | Sequence[Id] | None]
    properties: Mapping[str, Property | None]
    entity: Id | None
    group: Id | None
    repeatable: bool
    hidden: bool


class ItemRow(ItemFields):
    item_id: Id


class Item(TypedDict):
    item_id: str
    title: str | None
    description: str | None
    url: str | None
    image: str | None
    published_at: str | None  # ISO 8601
    expires_at: str | None
    attributes: dict[str, list[str]]
    properties: dict[str, Property]
    entity: str | None
    group: str | None
    repeatable: bool
    hidden: bool


class ItemWriteResult(TypedDict):
    created: int
    updated: int


class Triple(TypedDict):
    head: Id
    relation: str
    tail: Id


class _UndatedOptions(TypedDict, total=False):
    k: int
    filter: list[str]
    required_filter: list[str] | str
    geo_radius: str | None  # "latitude,longitude,kilometres"
    max_items_per: list[str] | str
    interests: list[str] | str
    fields: list[str] | str
    exclude: list[str] | list[int]
    include_seen: bool
    diversity: float
    explain: bool


class ListOptions(_UndatedOptions, total=False):
    boost: list[str] | str
    pin: list[str] | str
    placement: str | None
    cursor: str | None


class Section(ListOptions, total=False):
    """One list of a page. It needs a `source` or a `placement`."""

    source: Source
    item_id: Id
    item_ids: Sequence[Id]


class DatedRule(TypedDict):
    rule: str
    starts_at: NotRequired[datetime | str | float]
    ends_at: NotRequired[datetime | str | float]


class PlacementOptions(_UndatedOptions, total=False):
    source: Source
    boost: Sequence[str | DatedRule]
    pin: Sequence[str | DatedRule]


class Placement(PlacementOptions):
    name: str


class Token(TypedDict):
    token: str
    expires_at: str  # ISO 8601


class ItemContribution(TypedDict):
    item_id: str
    title: str | None
    contribution: float


class AttributeContribution(TypedDict):
    relation: str
    entity: str
    contribution: float


class ItemExplanation(TypedDict):
    history: list[ItemContribution]
    attributes: list[AttributeContribution]


class ListedItem(TypedDict):
    item_id: str
    title: str | None
    score: float | None  # None only for an unknown item id passed to `rank`
    components: dict[str, float] | None
    because: NotRequired[ItemExplanation]
    fields: NotRequired[dict[str, Any]]
    pinned: NotRequired[bool]


class ItemList(TypedDict):
    request_id: str
    model_version: str | None
    source: Source | Literal["external"]
    next_cursor: str | None
    items: list[ListedItem]
    item_id: NotRequired[str]  # the history item of an `item_based` list
    item_title: NotRequired[str | None]
    placement: NotRequired[str]
    experiment: NotRequired[str]
    arm: NotRequired[str]


class Stats(TypedDict):
    users: int
    guests: int
    items: int
    interactions: int
    triples: int


class FieldError(TypedDict):
    field: str
    message: str
    row: NotRequired[int]
