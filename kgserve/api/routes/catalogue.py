"""Items and triples. Every worker applies a change before it serves the next list."""

from typing import Annotated, cast

from fastapi import Body
from pydantic import BaseModel

from kgserve.api.http.errors import InvalidFieldProblem
from kgserve.api.routes.dependencies import ServiceDependency, create_router
from kgserve.api.schemas.catalogue import ItemBody, ItemRow, ItemsBody, TriplesBody
from kgserve.api.schemas.requests import PathId
from kgserve.api.schemas.responses import StoredItem
from kgserve.store import items, triples
from kgserve.store.records import ItemFields, Triple

read_router = create_router("read", "Catalogue")
write_router = create_router("write", "Catalogue")


class ItemWriteResult(BaseModel):
    created: int
    updated: int


class AddResult(BaseModel):
    added: int


class DeleteResult(BaseModel):
    deleted: int


@read_router.get("/items/{item_id}")
async def get_item(service: ServiceDependency, item_id: PathId) -> StoredItem:
    """Return a stored item, including a hidden one."""
    item = await service.storage.call(items.get_item, item_id)
    fields = {name: getattr(item, name) for name in StoredItem.model_fields}
    return StoredItem.model_validate(fields | {"hidden": bool(item.hidden_reasons)})


@write_router.put("/items/{item_id}")
async def put_item(
    service: ServiceDependency, item_id: PathId, body: Annotated[ItemBody, Body()]
) -> StoredItem:
    """Create or replace an item. It can be recommended immediately, from its attributes and text."""
    await service.storage.call(items.put_items, [_build_item_change(item_id, body)])
    return await get_item(service, item_id)


@write_router.patch("/items/{item_id}")
async def patch_item(
    service: ServiceDependency, item_id: PathId, body: Annotated[ItemBody, Body()]
) -> StoredItem:
    """Update the given fields, relations and properties. A null value deletes one."""
    await service.storage.call(items.patch_items, [_build_item_change(item_id, body)])
    return await get_item(service, item_id)


@write_router.delete("/items/{item_id}")
async def delete_item(service: ServiceDependency, item_id: PathId) -> DeleteResult:
    """Delete an item. To exclude it from lists temporarily, set `hidden` instead."""
    await service.storage.call(items.delete_item, item_id)
    return DeleteResult(deleted=1)


@write_router.post("/items")
async def put_items(service: ServiceDependency, rows: Annotated[ItemsBody, Body()]) -> ItemWriteResult:
    """Create or replace a batch of items atomically."""
    changes = [_build_item_change(row["item_id"], row) for row in rows]
    created = await service.storage.call(items.put_items, changes)
    return ItemWriteResult(created=created, updated=len(dict(changes)) - created)


@write_router.patch("/items")
async def patch_items(service: ServiceDependency, rows: Annotated[ItemsBody, Body()]) -> ItemWriteResult:
    """Update a batch of items atomically, such as their price and stock. An unknown item gets 404."""
    changes = [_build_item_change(row["item_id"], row) for row in rows]
    await service.storage.call(items.patch_items, changes)
    return ItemWriteResult(created=0, updated=len(dict(changes)))


@write_router.post("/triples")
async def add_triples(service: ServiceDependency, rows: Annotated[TriplesBody, Body()]) -> AddResult:
    """Add triples to the graph. Existing triples are not counted."""
    added = await service.storage.call(triples.add_triples, cast(list[Triple], rows))
    return AddResult(added=added)


@write_router.delete("/triples")
async def delete_triples(service: ServiceDependency, rows: Annotated[TriplesBody, Body()]) -> DeleteResult:
    """Delete triples from the graph. Nonexistent triples are not counted."""
    deleted = await service.storage.call(triples.delete_triples, cast(list[Triple], rows))
    return DeleteResult(deleted=deleted)


def _build_item_change(item_id: str, body: ItemBody | ItemRow) -> tuple[str, ItemFields]:
    fields = dict(body)
    if fields.pop("item_id", item_id) != item_id:
        raise InvalidFieldProblem("item_id", "differs from the id in the path")
    return item_id, cast(ItemFields, fields)
