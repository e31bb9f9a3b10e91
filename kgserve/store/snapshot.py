"""All training data as arrays, read in one transaction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, select

from kgserve.store import tables
from kgserve.store.catalogue import read_links
from kgserve.store.columns import EVENT_COLUMNS, EventColumns, aggregate_columns, parse_event_columns
from kgserve.store.database import Database
from kgserve.store.items import read_items
from kgserve.store.records import Item
from kgserve.store.sql import fetch_chunks, fetch_rows, to_matrix
from kgserve.store.tables import event_is_visible, events
from kgserve.store.vocabulary import read_names

EVENT_CHUNK_SIZE = 500_000

_EVENTS = aggregate_columns(
    *select(*EVENT_COLUMNS)
    .where(events.c.sequence > bindparam("after"), event_is_visible)
    .order_by(events.c.sequence)
    .limit(EVENT_CHUNK_SIZE)
    .subquery()
    .c
)


@dataclass(frozen=True)
class Snapshot:
    """Deleted items and their events are omitted. A list of names is indexed by key, and keys start at 1."""

    events: EventColumns  # in the order received; within one import, a user's events keep the file's order
    order_keys: NDArray[np.int64]  # for each event: equal within an order, or 0; valid in this snapshot only
    type_names: list[str]
    items: list[Item]  # by key
    item_entities: NDArray[np.int64]  # the key of the entity that represents each item, or 0
    links: NDArray[np.int64]  # [n, 3]: item, relation, entity
    triples: NDArray[np.int64]  # [n, 3]: head, relation, tail
    relation_names: list[str]
    entity_names: list[str]
    event_watermark: int  # an event is in the snapshot if and only if its sequence number is at most this
    catalogue_revision: int


def read_snapshot(database: Database) -> Snapshot:
    with database.read() as connection:
        state = connection.execute(select(tables.state)).one()
        present = select(tables.items).where(~tables.items.c.deleted).order_by(tables.items.c.key)
        items = read_items(connection, present)
        entity_names = read_names(connection, tables.entities)
        entity_keys = {name: key for key, name in enumerate(entity_names)}
        chunks = fetch_chunks(connection, select(tables.triples).order_by(*tables.triples.c))
        columns = _read_events(connection)
        keep_mask = np.isin(columns.item_keys, [item.key for item in items])
        return Snapshot(
            events=columns.select(keep_mask),
            order_keys=_read_order_keys(connection, columns.sequences)[keep_mask],
            type_names=read_names(connection, tables.event_types),
            items=items,
            item_entities=np.array([entity_keys[item.entity or ""] for item in items], np.int64),
            links=read_links(connection, items),
            triples=np.concatenate([to_matrix([], 3), *(to_matrix(rows, 3) for rows in chunks)]),
            relation_names=read_names(connection, tables.relations),
            entity_names=entity_names,
            event_watermark=state.sequence,
            catalogue_revision=state.catalogue_revision,
        )


def _read_events(connection: Connection) -> EventColumns:
    chunks: list[EventColumns] = []
    while not chunks or len(chunks[-1].sequences) == EVENT_CHUNK_SIZE:
        after = int(chunks[-1].sequences[-1]) if chunks else 0
        chunk = parse_event_columns(fetch_rows(connection, _EVENTS, after=after)[0])
        chunks.append(chunk.select(chunk.sequences.argsort(kind="stable")))
    return EventColumns._make(map(np.concatenate, zip(*chunks, strict=True)))


def _read_order_keys(connection: Connection, sequences: NDArray[np.int64]) -> NDArray[np.int64]:
    order_keys = np.zeros(len(sequences), np.int64)
    keys_by_id: dict[str, int] = {}
    lines = select(events.c.sequence, events.c.order_id).where(
        event_is_visible, events.c.order_id.is_not(None)
    )
    for rows in fetch_chunks(connection, lines.order_by(events.c.order_id)):
        indices = sequences.searchsorted([sequence for sequence, _ in rows])
        order_keys[indices] = [keys_by_id.setdefault(order_id, len(keys_by_id) + 1) for _, order_id in rows]
    return order_keys
