"""A typed client for kgserve, sync and async."""

from kgserve_client.clients import AsyncClient, Client
from kgserve_client.errors import KgserveError, RefusedError, UnavailableError
from kgserve_client.schemas import (
    Event,
    Item,
    ItemFields,
    ItemList,
    ItemRow,
    ListedItem,
    Placement,
    Section,
    Triple,
)

__all__ = [
    "AsyncClient",
    "Client",
    "Event",
    "Item",
    "ItemFields",
    "ItemList",
    "ItemRow",
    "KgserveError",
    "ListedItem",
    "Placement",
    "RefusedError",
    "Section",
    "Triple",
    "UnavailableError",
]
