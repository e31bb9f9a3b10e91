"""The titles of the catalogue, by which an order line without an item id is matched."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy import select

from kgserve.store import tables
from kgserve.store.database import Database
from kgserve.store.records import ItemFields
from kgserve.store.sql import fetch_rows


@dataclass(frozen=True)
class StoreLookup:
    database: Database | None = None  # None for a file that is not imported, such as test data
    imported_items: Mapping[str, ItemFields] = field(default_factory=dict)  # read so far by this import

    def read_item_titles(self) -> dict[str, str]:
        """Return the titles of the items that an items file has described, by item id."""
        if self.database is None:
            return {}
        items = tables.items.c
        statement = select(items.item_id, items.title).where(items.source == "catalogue")
        with self.database.connect() as connection:
            titles = dict(fetch_rows(connection, statement))
        titles |= {
            item_id: fields["title"] for item_id, fields in self.imported_items.items() if "title" in fields
        }
        return {item_id: title for item_id, title in titles.items() if title}
