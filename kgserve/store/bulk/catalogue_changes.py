"""The catalogue changes of an import: items, titles and triples, applied in its last transaction."""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl
from sqlalchemy import exists, func, select, update

from kgserve.store.bulk.counts import ImportCounts
from kgserve.store.catalogue_coverage import update_uncatalogued
from kgserve.store.database import Writer
from kgserve.store.errors import UserError
from kgserve.store.item_rules import apply_change
from kgserve.store.items import ITEM_COLUMNS, find_band_edges, find_items, save_items
from kgserve.store.metadata import write_metadata
from kgserve.store.records import Item, ItemFields
from kgserve.store.sql import fetch_rows, match_any
from kgserve.store.tables import entities, items, triples
from kgserve.store.triples import insert_triples

CHUNK_ROWS = 50_000
# The share of the items that --sync may hide without --allow-mass-removal; half, for up to FEW_ITEMS.
MASS_REMOVAL_SHARE, FEW_ITEMS = 0.2, 10
MAX_REPORTED_IDS = 20


@dataclass
class HiddenItems:
    """The items that the import's own rules hide, for its report."""

    non_products: dict[str, str | None] = field(default_factory=dict)  # id -> title, of those in the files
    uncatalogued_count: int = 0  # in the whole database
    uncatalogued_ids: list[str] = field(default_factory=list)  # the newest MAX_REPORTED_IDS


@dataclass
class CatalogueChangeSet:
    # Rows of items files, by item id. They create, undelete and relist their items.
    changes: dict[str, list[ItemFields]] = field(default_factory=dict)
    # From graph files, by item id: entities to add to each relation, and the item's own entity.
    added_attributes: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    item_entities: dict[str, str] = field(default_factory=dict)
    # From order lines: titles for items that have none, and the ids of charges such as postage.
    titles: dict[str, str] = field(default_factory=dict)
    non_product_ids: set[str] = field(default_factory=set)
    # From a data export: items that replace the stored ones with all their fields.
    replacements: dict[str, Item] = field(default_factory=dict)
    triples: list[pl.DataFrame] = field(default_factory=list)
    item_columns: dict[str, Any] | None = None  # the new value of the metadata key ITEM_COLUMNS
    hidden_items: HiddenItems = field(default_factory=HiddenItems)  # filled in by `apply`

    def apply(self, writer: Writer, event_item_ids: Iterable[str], counts: ImportCounts) -> None:
        """Store the triples and the items, including `event_item_ids`, and fill in `counts`."""
        for frame in self.triples:
            counts.triples_read += frame.height
            for chunk in frame.iter_slices(CHUNK_ROWS):
                counts.triples_stored += insert_triples(writer, chunk.rows())
        previous_edges = find_band_edges(writer.connection)
        if self.item_columns is not None:
            write_metadata(writer.connection, ITEM_COLUMNS, self.item_columns)
        band_edges = find_band_edges(writer.connection)

        described_ids = [*self.replacements, *self.changes, *self.added_attributes, *self.item_entities]
        item_ids = list(dict.fromkeys([*described_ids, *event_item_ids, *self.titles]))
        self._save_imported_items(writer, item_ids, counts)
        if band_edges != previous_edges:
            _update_all_bands(writer, {f"{name}_band" for name in previous_edges.keys() - band_edges.keys()})
        update_uncatalogued(writer)
        if item_ids:
            condition = items.c.source == "event", items.c.uncatalogued, ~items.c.delisted
            count_statement = select(func.count()).where(*condition)
            newest_ids = select(items.c.item_id).where(*condition).order_by(items.c.key.desc())
            self.hidden_items.uncatalogued_count = writer.connection.execute(count_statement).scalar_one()
            self.hidden_items.uncatalogued_ids += writer.connection.scalars(
                newest_ids.limit(MAX_REPORTED_IDS)
            )

    def _save_imported_items(self, writer: Writer, item_ids: list[str], counts: ImportCounts) -> None:
        counts.items = len(item_ids)
        entity_counts: Counter[str] = Counter()
        new_ids, changed_ids = set(), set()
        for stored_items, chunk_ids in _read_in_chunks(writer, item_ids):
            new_items = [self._build_item(item_id, stored_items.get(item_id)) for item_id in chunk_ids]
            changed_ids |= {item.item_id for item in save_items(writer, stored_items, new_items)}
            new_ids |= {
                item.item_id
                for item in new_items
                if not item.deleted
                and (item.item_id not in stored_items or stored_items[item.item_id].deleted)
            }
            entity_names = [item.entity for item in new_items if item.entity is not None]
            linked_names = _find_linked_entities(writer, entity_names)
            counts.linked_items += sum(
                bool(item.attributes) or item.entity in linked_names for item in new_items
            )
            counts.absent_entities += sum(name not in linked_names for name in entity_names)
            self.hidden_items.non_products |= {
                item.item_id: item.title for item in new_items if item.non_product
            }
            entity_counts.update(entity_names)
        counts.new_items, counts.changed_items = len(new_ids), len(changed_ids - new_ids)
        counts.shared_entities = sum(count > 1 for count in entity_counts.values())

    def _build_item(self, item_id: str, stored_item: Item | None) -> Item:
        """Return the state of an item after this import."""
        if item_id in self.replacements:
            return copy(self.replacements[item_id])
        is_listed = item_id in self.changes
        if stored_item is None or not stored_item.revision or (stored_item.deleted and is_listed):
            item = Item(0, item_id, source="event")
        else:
            item = copy(stored_item)
        if item.deleted:
            return item
        if is_listed:
            item.delisted = item.non_product = False
        for fields in self.changes.get(item_id, ()):
            item = apply_change(item, fields)
        for relation, names in self.added_attributes.get(item_id, {}).items():
            united_names = list(dict.fromkeys([*item.attributes.get(relation, ()), *names]))
            item.attributes = {**item.attributes, relation: united_names}
        item.entity = self.item_entities.get(item_id, item.entity)
        if item.source == "event" and (item.attributes or item.entity):
            item.source, item.uncatalogued = "graph", False
        if item.source == "event" and item_id in self.non_product_ids:
            item.non_product, item.uncatalogued = True, False
        if item.title is None:
            item.title = self.titles.get(item_id)
        return item

    def delist_others(self, writer: Writer, *, allow_mass_removal: bool) -> int:
        """Set `delisted` on the items that no items file of this import has. Return their number."""
        listed_rows = fetch_rows(
            writer.connection, select(items.c.key, items.c.item_id).where(~items.c.deleted, ~items.c.delisted)
        )
        imported_ids = self.changes.keys() | self.replacements.keys()
        missing_keys = [key for key, item_id in listed_rows if item_id not in imported_ids]
        max_share = 0.5 if len(missing_keys) <= FEW_ITEMS else MASS_REMOVAL_SHARE
        if len(missing_keys) > max_share * len(listed_rows) and not allow_mass_removal:
            raise UserError(
                f"--sync would hide {len(missing_keys):,} of {len(listed_rows):,} items, so nothing was "
                "imported. If the items file is complete, add --allow-mass-removal."
            )
        if missing_keys:
            statement = update(items).where(match_any(items.c.key, missing_keys))
            writer.connection.execute(statement.values(delisted=True, revision=writer.revision))
            writer.state.catalogue_revision = writer.revision
        return len(missing_keys)


def _read_in_chunks(writer: Writer, item_ids: list[str]) -> Iterator[tuple[dict[str, Item], list[str]]]:
    """Yield the stored rows and the ids of each chunk."""
    for start in range(0, len(item_ids), CHUNK_ROWS):
        chunk_ids = item_ids[start : start + CHUNK_ROWS]
        yield find_items(writer.connection, chunk_ids), chunk_ids


def _update_all_bands(writer: Writer, obsolete_relations: set[str]) -> None:
    """After a change of band edges, recompute the bands of the items that this import has not written."""
    statement = select(items.c.item_id).where(~items.c.deleted)
    if not obsolete_relations:
        statement = statement.where(items.c.revision < writer.revision)
    for stored_items, _ in _read_in_chunks(writer, list(writer.connection.scalars(statement))):
        new_items = [
            replace(
                item,
                attributes={r: names for r, names in item.attributes.items() if r not in obsolete_relations},
            )
            for item in stored_items.values()
        ]
        save_items(writer, stored_items, new_items)


def _find_linked_entities(writer: Writer, names: list[str]) -> set[str]:
    """Return those of `names` that are the head or the tail of a triple."""
    is_head = exists().where(triples.c.head == entities.c.key)
    is_tail = exists().where(triples.c.tail == entities.c.key)
    statement = select(entities.c.name).where(match_any(entities.c.name, names), is_head | is_tail)
    return set(writer.connection.scalars(statement))
