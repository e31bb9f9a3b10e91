"""Create, change and delete items. The API, the importer and new events all write through `save_items`.

A deleted item keeps its row, so that workers read the deletion as a change.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from itertools import chain, count
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Select, delete, select

from kgserve.store.catalogue_coverage import update_uncatalogued
from kgserve.store.database import Database, Writer, get_current_time
from kgserve.store.errors import NotFoundError
from kgserve.store.item_rules import BandEdges, apply_change, link_variants, update_bands
from kgserve.store.metadata import find_metadata
from kgserve.store.records import Item, ItemFields
from kgserve.store.sql import fetch_rows, insert_rows, match_any, to_json
from kgserve.store.tables import entities, items, relations
from kgserve.store.vocabulary import find_next_key, intern_names

ItemChanges = Sequence[tuple[str, ItemFields]]
# The metadata key with each items column's treatment ("takes") and each banded property's "edges".
ITEM_COLUMNS = "item_columns"
MAX_IDS_IN_ERROR = 20

item_exists = items.c.revision > 0

_SELECT_KEYS = select(items.c.item_id, items.c.key).where(match_any(items.c.item_id, "ids"), item_exists)
_SELECT_BY_ID = select(items).where(match_any(items.c.item_id, "ids"))
_SELECT_BY_GROUP = select(items).where(match_any(items.c.group, "ids"), items.c.group.is_not(None))
_DELETE_BY_KEY = delete(items).where(match_any(items.c.key, "keys"))
_get_column_values = attrgetter(*items.c.keys())
_get_graph_fields = attrgetter("attributes", "entity", "group", "deleted", "title", "description")


def put_items(database: Database, changes: ItemChanges) -> int:
    """Create items or replace all their fields. Return the number created."""
    with database.write() as writer:
        stored_items = find_items(writer.connection, (item_id for item_id, _ in changes))
        new_items = {item_id: apply_change(Item(0, item_id), fields) for item_id, fields in changes}
        _save_and_update_coverage(writer, stored_items, new_items.values())
        return sum(item_id not in stored_items or stored_items[item_id].deleted for item_id in new_items)


def patch_items(database: Database, changes: ItemChanges) -> None:
    """Change the given fields of existing items, atomically.

    `hidden=False` also overrides the reasons that an import inferred, but not a status that a file stated.
    """
    with database.write() as writer:
        stored_items = _require_items(writer.connection, [item_id for item_id, _ in changes])
        new_items = dict(stored_items)
        for item_id, fields in changes:
            item = new_items[item_id] = apply_change(new_items[item_id], fields)
            if fields.get("hidden") is False:
                item.delisted = item.non_product = False
        _save_and_update_coverage(writer, stored_items, new_items.values())


def get_item(database: Database, item_id: str) -> Item:
    with database.connect() as connection:
        return _require_items(connection, [item_id])[item_id]


def delete_item(database: Database, item_id: str) -> None:
    """Clear all fields of an item but its id. Its events stay, and a later event does not recreate it."""
    with database.write() as writer:
        stored_items = _require_items(writer.connection, [item_id])
        _save_and_update_coverage(writer, stored_items, [Item(0, item_id, deleted=True)])


def create_items(writer: Writer, item_ids: Collection[str]) -> dict[str, int]:
    """Add event-only items for the ids that `find_item_keys` did not find. Return their keys."""
    if not item_ids:
        return {}
    new_items = [Item(0, item_id, source="event") for item_id in item_ids]
    _save_and_update_coverage(writer, find_items(writer.connection, item_ids), new_items)
    return {item.item_id: item.key for item in new_items}


def _require_items(connection: Connection, item_ids: list[str]) -> dict[str, Item]:
    stored_items = find_items(connection, item_ids)
    missing_ids = [
        item_id for item_id in item_ids if item_id not in stored_items or stored_items[item_id].deleted
    ]
    if missing_ids:
        omitted_count = len(missing_ids) - MAX_IDS_IN_ERROR
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        raise NotFoundError(
            f"There is no item {', '.join(map(repr, missing_ids[:MAX_IDS_IN_ERROR]))}{suffix}."
        )
    return stored_items


def read_items(connection: Connection, statement: Select[*tuple[Any, ...]], **parameters: Any) -> list[Item]:
    """Execute a statement that selects all columns of `tables.items`."""
    return [Item(*row) for row in connection.execute(statement, parameters).all()]


def find_items(connection: Connection, item_ids: Iterable[str]) -> dict[str, Item]:
    """Return the rows of `item_ids`. A row that only reserves a key for an import has `deleted` set."""
    return {item.item_id: item for item in read_items(connection, _SELECT_BY_ID, ids=item_ids)}


def find_item_keys(connection: Connection, item_ids: Iterable[str]) -> dict[str, int]:
    return dict(fetch_rows(connection, _SELECT_KEYS, ids=item_ids))


def find_band_edges(connection: Connection) -> BandEdges:
    band_edges: BandEdges = (find_metadata(connection, ITEM_COLUMNS) or {}).get("edges", {})
    return band_edges


def _save_and_update_coverage(
    writer: Writer, stored_items: Mapping[str, Item], new_items: Iterable[Item]
) -> None:
    changed_items = save_items(writer, stored_items, new_items)
    get_coverage_fields = attrgetter("source", "delisted", "non_product")
    if any(
        item.item_id not in stored_items
        or get_coverage_fields(item) != get_coverage_fields(stored_items[item.item_id])
        for item in changed_items
    ):
        update_uncatalogued(writer)


def save_items(writer: Writer, stored_items: Mapping[str, Item], new_items: Iterable[Item]) -> list[Item]:
    """Compute the derived fields of `new_items`, and write those that differ from `stored_items`.

    `new_items` are modified in place, and get their keys and revisions. Return the written items, which
    include any parents and variants that changed with them. The caller then runs `update_uncatalogued`.
    """
    connection = writer.connection
    items_by_id = {item.item_id: item for item in new_items}
    if any(item.properties for item in chain(items_by_id.values(), stored_items.values())):
        band_edges = find_band_edges(connection)
        for item_id, item in items_by_id.items():
            update_bands(item, stored_items.get(item_id), band_edges)
    related_items = _find_related_items(connection, items_by_id)
    items_by_id |= {item_id: copy(item) for item_id, item in related_items.items()}
    link_variants(items_by_id)
    return _write_items(writer, {**stored_items, **related_items}, items_by_id.values())


def _find_related_items(connection: Connection, items_by_id: Mapping[str, Item]) -> dict[str, Item]:
    """Return the stored parents and variants of the given items, without the given items themselves."""
    variants = read_items(connection, _SELECT_BY_GROUP, ids=items_by_id)
    parent_ids = {item.group for item in items_by_id.values() if item.group} - items_by_id.keys()
    parents = find_items(connection, parent_ids) if parent_ids else {}
    return parents | {item.item_id: item for item in variants if item.item_id not in items_by_id}


def _write_items(writer: Writer, stored_items: Mapping[str, Item], new_items: Iterable[Item]) -> list[Item]:
    connection = writer.connection
    changed_items, relinked_items = [], []
    free_keys, write_time = None, get_current_time() / 1e6
    for item in new_items:
        stored = stored_items.get(item.item_id)
        if not item.deleted:
            item.created_at = (stored.created_at if stored else None) or item.created_at or write_time
        if stored:
            item.key, item.revision, item.links_revision = stored.key, stored.revision, stored.links_revision
            if item == stored:
                continue
        else:
            free_keys = free_keys or count(find_next_key(connection, items))
            item.key = next(free_keys)
        item.revision = writer.revision
        changed_items.append(item)
        if not stored or _get_graph_fields(item) != _get_graph_fields(stored):
            item.links_revision = writer.revision
            relinked_items.append(item)
    if not changed_items:
        return []

    intern_names(connection, relations, (name for item in relinked_items for name in item.attributes))
    intern_names(connection, entities, (name for item in relinked_items for name in _list_entity_names(item)))
    if replaced_keys := [item.key for item in changed_items if item.item_id in stored_items]:
        connection.execute(_DELETE_BY_KEY, {"keys": replaced_keys})
    insert_rows(connection, items, items.c.keys(), map(_encode_row, changed_items))
    writer.state.catalogue_revision = writer.revision
    # Only links and text are training data: a change of stock or price does not call for a new model.
    if relinked_items:
        writer.mark_changed()
    return changed_items


def _list_entity_names(item: Item) -> list[str]:
    return [*chain.from_iterable(item.attributes.values()), *([item.entity] if item.entity else [])]


def _encode_row(item: Item) -> list[object]:
    return [to_json(value) if isinstance(value, dict) else value for value in _get_column_values(item)]
