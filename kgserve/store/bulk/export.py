"""Read events, items and triples by id, as `BulkImport` accepts them, inside one `Database.read()`."""

from collections.abc import Iterator

import polars as pl
from sqlalchemy import Connection, case, select

from kgserve.store import items as item_rows
from kgserve.store.bulk.spill import EVENT_COLUMNS
from kgserve.store.records import Item
from kgserve.store.sql import fetch_chunks
from kgserve.store.tables import (
    entities,
    event_is_visible,
    event_types,
    events,
    items,
    relations,
    triples,
    users,
)


def read_events(connection: Connection) -> Iterator[pl.DataFrame]:
    """Yield events by sequence, except those of deleted items, which an import would recreate."""
    statement = (
        select(
            case((~users.c.guest, users.c.user_id)),
            items.c.item_id,
            event_types.c.name,
            *events.c["value", "time", "event_id", "order_id", "request_id", "weight"],
        )
        .select_from(events)
        .join(users, users.c.key == events.c.user_key)
        .join(items, items.c.key == events.c.item_key)
        .join(event_types, event_types.c.key == events.c.type)
        .where(event_is_visible, ~items.c.deleted)
        .order_by(events.c.sequence)
    )
    for rows in fetch_chunks(connection, statement):
        yield pl.DataFrame(rows, schema=EVENT_COLUMNS, orient="row").with_columns(pl.col("time") / 1e6)


def read_items(connection: Connection) -> list[Item]:
    return item_rows.read_items(connection, select(items).where(~items.c.deleted).order_by(items.c.key))


def read_triples(connection: Connection) -> Iterator[pl.DataFrame]:
    heads, tails = entities.alias(), entities.alias()
    statement = (
        select(heads.c.name, relations.c.name, tails.c.name)
        .select_from(triples)
        .join(heads, heads.c.key == triples.c.head)
        .join(relations, relations.c.key == triples.c.relation)
        .join(tails, tails.c.key == triples.c.tail)
        .order_by(*triples.c)
    )
    for rows in fetch_chunks(connection, statement):
        yield pl.DataFrame(rows, schema=dict.fromkeys(("head", "relation", "tail"), pl.String), orient="row")
