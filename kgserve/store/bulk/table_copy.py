"""Copy every table of a database, with its keys, sequences and revisions, as Polars frames."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import polars as pl
from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Integer,
    Table,
    Text,
    cast,
    delete,
    exists,
    func,
    or_,
    select,
    true,
)

from kgserve.store import tables
from kgserve.store.bulk.counts import ImportCounts
from kgserve.store.bulk.discard import discard_staged_rows
from kgserve.store.database import Database, State, Writer
from kgserve.store.errors import ConflictError
from kgserve.store.items import item_exists
from kgserve.store.sql import fetch_chunks, fetch_rows, insert_rows

# These conditions exclude the staged rows of an unfinished import.
_VISIBLE_ROWS: dict[Table, ColumnElement[bool]] = {
    tables.events: tables.event_is_visible,
    tables.users: tables.user_is_visible,
    tables.items: item_exists,
}
# A database is empty if these have no visible rows. It may already have API keys and served lists.
_DATA_TABLES = (tables.users, tables.items, tables.triples, tables.tombstones)
_REPLACED_TABLES = (tables.facts, tables.event_types, tables.relations, tables.entities)
_POLARS_TYPES = {int: pl.Int64, float: pl.Float64, bool: pl.Boolean, str: pl.String, bytes: pl.Binary}


class _DryRunRollback(Exception):
    """Rolls back the transaction of a dry run."""


def get_frame_schema(table: Table) -> pl.Schema:
    """Return the schema of the table's frames. A JSON column is its text."""
    return pl.Schema(
        {
            c.name: pl.String if isinstance(c.type, JSON) else _POLARS_TYPES[c.type.python_type]
            for c in table.c
        }
    )


def read_table(connection: Connection, table: Table) -> Iterator[pl.DataFrame]:
    """Yield the visible rows of `table`. Call this inside one `Database.read()` for all tables."""
    schema = get_frame_schema(table)
    driver_schema = {name: pl.Int64 if dtype == pl.Boolean else dtype for name, dtype in schema.items()}
    statement = select(*map(_cast_to_portable_type, table.c)).where(_VISIBLE_ROWS.get(table, true()))
    for rows in fetch_chunks(connection, statement.order_by(*table.primary_key)):
        yield pl.DataFrame(rows, schema=driver_schema, orient="row").cast(schema)


def _cast_to_portable_type(column: Column[Any]) -> ColumnElement[Any]:
    """The two drivers return different Python types for JSON and for booleans."""
    if isinstance(column.type, JSON):
        return cast(column, Text).label(f"{column.name}_text")
    if isinstance(column.type, Boolean):
        return cast(column, Integer).label(f"{column.name}_integer")
    return column


def is_empty(connection: Connection) -> bool:
    """Return whether the database has no users, items, triples or tombstones."""
    return not any(
        fetch_rows(connection, select(*table.primary_key).where(_VISIBLE_ROWS.get(table, true())).limit(1))
        for table in _DATA_TABLES
    )


def restore_tables(
    database: Database, read_frames: Callable[[Table], Iterable[pl.DataFrame]], *, dry_run: bool = False
) -> ImportCounts:
    """Fill an empty database in one transaction. `read_frames` yields what `read_table` yielded."""
    with database.lock("import"):
        discard_staged_rows(database)
        with suppress(_DryRunRollback), database.write() as writer:
            connection = writer.connection
            if not is_empty(connection):
                raise ConflictError(
                    "The database received data during the restore. Restore into an empty one."
                )
            for table in _REPLACED_TABLES:
                connection.execute(delete(table))
            for table in tables.metadata.sorted_tables:
                if table is not tables.state:
                    _insert_new_rows(connection, table, read_frames(table))
            [state_frame] = read_frames(tables.state)
            vars(writer.state).update(vars(State(**state_frame.row(0, named=True))), pending_import=0)
            counts = _count_rows(writer)
            if dry_run:
                raise _DryRunRollback
    database.analyze()
    return counts


def _count_rows(writer: Writer) -> ImportCounts:
    def count(table: Table, *conditions: ColumnElement[bool]) -> int:
        return writer.connection.execute(
            select(func.count()).select_from(table).where(*conditions)
        ).scalar_one()

    users, items = tables.users, tables.items
    user_count = count(users, ~users.c.guest, users.c.merged_into.is_(None))
    item_count, triple_count = count(items, ~items.c.deleted), count(tables.triples)
    entity_key = (
        select(tables.entities.c.key).where(tables.entities.c.name == items.c.entity).correlate(items)
    )
    has_triple = or_(*(exists().where(end.in_(entity_key)) for end in tables.triples.c["head", "tail"]))
    return ImportCounts(
        events_read=writer.state.events,
        events_stored=writer.state.events,
        users=user_count,
        new_users=user_count,
        guests=count(users, users.c.guest),
        items=item_count,
        new_items=item_count,
        linked_items=count(items, (cast(items.c.attributes, Text) != "{}") | has_triple),
        triples_read=triple_count,
        triples_stored=triple_count,
    )


def _insert_new_rows(connection: Connection, table: Table, frames: Iterable[pl.DataFrame]) -> None:
    """Insert the rows whose primary key the table does not have yet."""
    key_names = table.primary_key.columns.keys()
    key_schema = {name: get_frame_schema(table)[name] for name in key_names}
    stored_keys = pl.DataFrame(
        fetch_rows(connection, select(*table.primary_key)), schema=key_schema, orient="row"
    )
    for frame in frames:
        new_rows = frame.join(stored_keys, on=key_names, how="anti", maintain_order="left")
        insert_rows(connection, table, frame.columns, new_rows.iter_rows())
