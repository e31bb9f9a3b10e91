"""The record types of the store, and the length limits that callers must validate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, NamedTuple, TypedDict

# No stored text may contain U+0000, which PostgreSQL rejects, or a lone surrogate.
MAX_ID_LENGTH = 256  # users, items, groups, events, orders, requests, relations and properties
MAX_ENTITY_LENGTH = 512
MAX_DESCRIPTION_LENGTH = 100_000
MAX_URL_LENGTH = 8_192  # of an item's url and image
MAX_ITEM_TIME = 253_402_300_799  # of published_at and expires_at: the last second of the year 9999
STOCK = "stock"  # the property that makes an item unavailable when it is false, or 0 or less

# The boolean fields of Item that hide it. Each is set and cleared independently of the others.
HIDDEN_REASONS = ("hidden", "unpublished", "parent_unpublished", "delisted", "non_product", "uncatalogued")
_get_hidden_flags = attrgetter(*HIDDEN_REASONS)

# The most authoritative input that has named an item: an items file or the API, a graph file, or an event.
ItemSource = Literal["catalogue", "graph", "event"]
Scalar = str | float | int | bool
Property = Scalar | list[Scalar]


class Event(NamedTuple):
    user_id: str | None  # None is a guest, who needs an order_id
    item_id: str
    type: str = "view"  # one of Settings.event_types; a rating needs a value
    value: float | None = None  # a rating or a quantity; a purchase of a negative quantity is a return
    timestamp: float | None = None  # seconds since 1970 UTC; None is the time of arrival
    event_id: str | None = None
    order_id: str | None = None
    request_id: str | None = None
    weight: float | None = None  # 0 or more; multiplies the weight of the type


class EventWriteResult(NamedTuple):
    accepted: int
    duplicates: int  # includes events from before their user's erasure


class Triple(NamedTuple):
    head: str
    relation: str
    tail: str


class ItemFields(TypedDict, total=False):
    """A change to an item. An omitted field, relation or property keeps its stored value."""

    title: str | None
    description: str | None
    url: str | None
    image: str | None
    published_at: float | None  # seconds since 1970 UTC
    expires_at: float | None
    attributes: Mapping[str, Sequence[str] | None]  # None or [] removes the relation
    properties: Mapping[str, Property | None]  # None removes the property
    entity: str | None
    group: str | None
    repeatable: bool
    hidden: bool
    unpublished: bool
    delisted: bool
    non_product: bool


@dataclass(slots=True)
class Item:
    """A row of `tables.items`, with the fields in column order."""

    key: int
    item_id: str
    title: str | None = None
    attributes: dict[str, list[str]] = field(default_factory=dict)
    properties: dict[str, Property] = field(default_factory=dict)
    entity: str | None = None
    group: str | None = None
    repeatable: bool = False
    hidden: bool = False  # set through the API or by the `hidden` column of an items file
    delisted: bool = False  # missing from the items files of the last --sync
    deleted: bool = False
    revision: int = 0
    links_revision: int = 0  # of the last change to its links, group, title or description
    unpublished: bool = False  # a status column marks it as a draft or as archived
    parent_unpublished: bool = False  # derived: the item whose id is `group` is unpublished
    non_product: bool = False  # an order line for a charge, such as postage
    uncatalogued: bool = False  # derived: only events name it, and the catalogue is complete
    source: ItemSource | None = None  # None for a deleted item
    description: str | None = None
    url: str | None = None
    image: str | None = None
    # Seconds since 1970 UTC. The item is eligible in [published_at, expires_at); None is unbounded.
    published_at: float | None = None
    expires_at: float | None = None
    # Derived: the time of its first write, or None for a deleted item.
    created_at: float | None = field(default=None, compare=False)

    @property
    def hidden_reasons(self) -> list[str]:
        """The names of the HIDDEN_REASONS that are set."""
        return [reason for reason in HIDDEN_REASONS if getattr(self, reason)]

    @property
    def available(self) -> bool:
        """Whether the item may be recommended, apart from `published_at` and `expires_at`."""
        stock = self.properties.get(STOCK)
        sold_out = isinstance(stock, int | float) and stock <= 0
        return not (self.deleted or sold_out or any(_get_hidden_flags(self)))
