"""Exact event counts by time and type, without a scan of the events or any cost to an insert.

`event_counts` holds the totals of the events up to a sequence number, which servers advance in the
background. A reader adds the later events. Code that deletes or changes stored events uses `recount_events`.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, case, func, literal_column, select

from kgserve.store.database import Database, get_current_time
from kgserve.store.errors import ConflictError
from kgserve.store.metadata import find_metadata, write_metadata
from kgserve.store.online.counters import upsert_counts
from kgserve.store.online.served import DAY, HOUR
from kgserve.store.sql import fetch_rows
from kgserve.store.tables import event_counts, event_is_visible, event_types, events, state
from kgserve.store.vocabulary import read_names

CURSOR_KEY = "counted_sequence"  # metadata key of the last sequence number that `event_counts` includes
HOURLY_DAYS = 31  # an older event is counted in the first hour of its day, which keeps the table small
MAX_UNCOUNTED_SEQUENCES = 20_000
BATCH_SEQUENCES = 1_000_000


class EventCount(NamedTuple):
    start: int  # of the hour, in microseconds
    type: str
    events: int


def read_event_counts(database: Database, since: int | None) -> list[EventCount]:
    """Return the counts of the dated events from the hour of `since` to the current hour."""
    with database.read() as connection:
        rows = fetch_rows(connection, select(event_counts))
        rows += _count_events(connection, events.c.sequence > _read_cursor(connection), event_is_visible)
        type_names = read_names(connection, event_types)
    current_hour = get_current_time() // HOUR
    return [
        EventCount(hour * HOUR, type_names[type_key], count)
        for hour, type_key, count in rows
        if count and hour <= current_hour and (since is None or hour >= since // HOUR)
    ]


@contextmanager
def recount_events(connection: Connection, condition: ColumnElement[bool]) -> Iterator[None]:
    """Keep the totals exact while the block changes events that meet `condition`, in a `Database.write`."""
    # The addition keeps the planner from choosing a range scan of the primary key.
    is_counted = events.c.sequence + 0 <= _read_cursor(connection)
    old_counts = _count_events(connection, condition, is_counted)
    yield
    upsert_counts(connection, event_counts, [(hour, key, -count) for hour, key, count in old_counts])
    upsert_counts(connection, event_counts, _count_events(connection, condition, is_counted))


def count_new_events(database: Database) -> None:
    """Add the next batch of events to the totals, if enough are pending and no other process is doing so."""
    with database.connect() as connection:
        pending_count = connection.execute(select(state.c.sequence)).scalar_one() - _read_cursor(connection)
    if pending_count > MAX_UNCOUNTED_SEQUENCES:
        with suppress(ConflictError), database.lock("counting"):
            _count_batch(database)


def _count_batch(database: Database) -> None:
    """Scan without the writer lock, and discard the result if stored events changed meanwhile."""
    with database.read() as connection:
        cursor = _read_cursor(connection)
        last_sequence, history_revision = connection.execute(
            select(state.c.sequence, state.c.history_revision)
        ).one()
        # An import leaves a gap in the sequence numbers.
        start = connection.scalar(select(func.min(events.c.sequence)).where(events.c.sequence > cursor))
        end = min((start or last_sequence) + BATCH_SEQUENCES, last_sequence)
        counts = _count_events(connection, events.c.sequence.between(cursor + 1, end))
    with database.write() as writer:
        if (writer.state.history_revision, _read_cursor(writer.connection)) == (history_revision, cursor):
            upsert_counts(writer.connection, event_counts, counts)
            write_metadata(writer.connection, CURSOR_KEY, end)


def _read_cursor(connection: Connection) -> int:
    return find_metadata(connection, CURSOR_KEY) or 0


def _count_events(connection: Connection, *conditions: ColumnElement[bool]) -> list[tuple[int, int, int]]:
    """Return (hour since 1970, type key, count) for the dated events that meet `conditions`."""
    # Literals, because PostgreSQL does not match the parameters of GROUP BY with those of SELECT.
    hour_size, day_size, day_hours, hourly_since = (
        literal_column(str(value), BigInteger)
        for value in (HOUR, DAY, 24, (get_current_time() // DAY - HOURLY_DAYS) * DAY)
    )
    time = events.c.time
    hour = case((time >= hourly_since, time // hour_size), else_=time // day_size * day_hours)
    statement = select(hour, events.c.type, func.count()).where(time.is_not(None), *conditions)
    return fetch_rows(connection, statement.group_by(hour, events.c.type))
