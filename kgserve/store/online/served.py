"""Recording of served lists, and attribution of events to them by request id."""

import os
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, update

from kgserve.store.database import Database, Writer, get_current_time
from kgserve.store.metadata import find_metadata, write_metadata
from kgserve.store.online.counters import upsert_counts
from kgserve.store.sql import fetch_rows, insert_rows
from kgserve.store.tables import (
    assignments,
    event_is_visible,
    event_types,
    events,
    experiments,
    list_counts,
    placement_counts,
    served_lists,
)
from kgserve.store.tombstones import find_tombstones

HOUR = 3_600_000_000
DAY = 24 * HOUR
TIME_DIGITS = 14
FALLBACK = "fallback"  # the source recorded when popular items replace the requested list
ATTRIBUTION_CURSOR_KEY = "credited"  # metadata key of the last attributed event sequence number
# These limits bound how long one transaction holds the writer lock; a backlog takes several.
ATTRIBUTION_BATCH_SIZE = 50_000
EXPIRY_BATCH_SIZE = 2_000


class ServedList(NamedTuple):
    request_id: str
    user_id: str | None
    version: str  # empty if no model version served the list
    source: str
    experiment: str | None = None
    arm: str | None = None
    placement: str | None = None


STORED_FIELDS = tuple(name for name in ServedList._fields if name in served_lists.c)


def create_request_id(time: int) -> str:
    """Return 32 hexadecimal digits: `time` in microseconds, then random bytes, so ids sort by time."""
    return f"{time:0{TIME_DIGITS}x}{os.urandom(16 - TIME_DIGITS // 2).hex()}"


def format_request_time(time: int) -> str:
    """Return the prefix of the request ids of `time`, which sorts before all of them."""
    return f"{max(time, 0):0{TIME_DIGITS}x}"


def parse_request_time(request_id: str) -> int:
    return int(request_id[:TIME_DIGITS], 16)


def record_lists(database: Database, lists: Sequence[ServedList], keep_days: float) -> bool:
    """Store `lists`, attribute new events, and delete lists older than `keep_days`.

    A list and its event may arrive in either order: writes are serialized, so whichever is stored second is
    matched with the first. Returns True if a backlog of events or expired lists remains.
    """
    with database.write() as writer:
        connection = writer.connection
        if lists := _drop_erased_users(connection, lists):
            insert_rows(connection, served_lists, STORED_FIELDS, map(attrgetter(*STORED_FIELDS), lists))
            _add_counts(connection, lists, [], [])
            _record_assignments(connection, [served for served in lists if served.experiment])
            request_ids = [served.request_id for served in lists]
            # Not BETWEEN: PostgreSQL rejects the COLLATE clause that SQLAlchemy adds to its operands.
            in_range = (events.c.request_id >= min(request_ids)) & (events.c.request_id <= max(request_ids))
            _attribute_events(connection, in_range)
        has_event_backlog = _attribute_new_events(writer)
        cutoff_time = get_current_time() - round(keep_days * DAY)
        return (
            _delete_expired_lists(connection, cutoff_time, len(lists) + EXPIRY_BATCH_SIZE)
            or has_event_backlog
        )


def _drop_erased_users(connection: Connection, lists: Sequence[ServedList]) -> list[ServedList]:
    """Drop the lists of users who were erased while the lists were buffered in a worker."""
    tombstones = find_tombstones(connection, {served.user_id for served in lists if served.user_id})
    return [
        served
        for served in lists
        if served.user_id not in tombstones
        or parse_request_time(served.request_id) > tombstones[served.user_id].erased_at
    ]


def _record_assignments(connection: Connection, lists: list[ServedList]) -> None:
    """Upsert each user's arm, first list time and list count.

    Workers poll for a stop, so they can serve lists after `stopped_at`. Those lists are skipped.
    """
    if not lists:
        return
    stop_times = dict(fetch_rows(connection, select(experiments.c.name, experiments.c.stopped_at)))
    counts: Counter[tuple[str | None, ...]] = Counter()
    first_times: dict[tuple[str | None, ...], int] = {}
    for request_id, user_id, _, _, experiment, arm, _ in lists:
        time, key = parse_request_time(request_id), (user_id, experiment, arm)
        if experiment in stop_times and time <= (stop_times[experiment] or time):
            counts[key] += 1
            first_times[key] = min(time, first_times.get(key, time))
    upsert_counts(
        connection, assignments, [(*key, first_times[key], count, 0) for key, count in counts.items()]
    )


def _attribute_new_events(writer: Writer) -> bool:
    """Attribute the next batch of unprocessed events. Returns True if more remain."""
    connection, last_sequence = writer.connection, writer.state.sequence
    attributed_sequence = (find_metadata(connection, ATTRIBUTION_CURSOR_KEY) or {}).get("sequence")
    if attributed_sequence == last_sequence:
        return False
    end_sequence = last_sequence
    if attributed_sequence is not None:  # on the first call there are no earlier lists to attribute to
        sequence = events.c.sequence
        pending = select(sequence).where(sequence.between(attributed_sequence + 1, last_sequence))
        batch_end = pending.order_by(sequence).offset(ATTRIBUTION_BATCH_SIZE).limit(1)
        end_sequence = connection.scalar(batch_end) or last_sequence
        _attribute_events(connection, sequence.between(attributed_sequence + 1, end_sequence))
    write_metadata(connection, ATTRIBUTION_CURSOR_KEY, {"sequence": end_sequence})
    return end_sequence < last_sequence


def _attribute_events(connection: Connection, event_condition: ColumnElement[bool]) -> None:
    """Flag and count the lists whose request ids occur in the events that match `event_condition`.

    Any event type except dislike and return sets `clicked`. A purchase also sets `bought`.
    """
    clicked = _set_list_flag(
        connection, "clicked", event_condition & event_types.c.name.not_in(("dislike", "return"))
    )
    bought = _set_list_flag(connection, "bought", event_condition & (event_types.c.name == "purchase"))
    _add_counts(connection, [], clicked, bought)
    click_parameters = [
        {
            "served_user_id": row.user_id,
            "experiment_name": row.experiment,
            "served_at": parse_request_time(row.request_id),
        }
        for row in clicked
        if row.experiment
    ]
    if click_parameters:
        connection.execute(_INCREMENT_ASSIGNMENT_CLICKS, click_parameters)


def _add_counts(
    connection: Connection, served: Sequence[Any], clicked: Sequence[Any], bought: Sequence[Any]
) -> None:
    """Add lists to the hourly totals by version and source, and to those by placement."""
    for table, key_names in (list_counts, ("version", "source")), (placement_counts, ("placement",)):
        counters = [
            Counter(
                (parse_request_time(row.request_id) // HOUR, *[getattr(row, name) for name in key_names])
                for row in rows
            )
            for rows in (served, clicked, bought)
        ]
        keys = [key for key in set().union(*counters) if None not in key]
        upsert_counts(connection, table, [(*key, *[counter[key] for counter in counters]) for key in keys])


def _set_list_flag(connection: Connection, flag: str, event_condition: ColumnElement[bool]) -> Sequence[Any]:
    """Set `flag` on the lists referenced by events matching `event_condition`; return the changed rows."""
    request_ids = (
        select(events.c.request_id)
        .join(event_types, event_types.c.key == events.c.type)
        .where(event_condition, event_is_visible)
    )
    statement = update(served_lists).where(served_lists.c.request_id.in_(request_ids), ~served_lists.c[flag])
    return connection.execute(statement.values({flag: True}).returning(served_lists)).all()


def _delete_expired_lists(connection: Connection, cutoff_time: int, limit: int) -> bool:
    """Delete up to `limit` lists served before `cutoff_time`. Returns True if `limit` was reached."""
    request_id = served_lists.c.request_id
    expired_ids = select(request_id).where(request_id < format_request_time(cutoff_time)).order_by(request_id)
    return (
        connection.execute(delete(served_lists).where(request_id.in_(expired_ids.limit(limit)))).rowcount
        == limit
    )


_INCREMENT_ASSIGNMENT_CLICKS = (
    update(assignments)
    .where(
        assignments.c.user_id == bindparam("served_user_id"),
        assignments.c.experiment == bindparam("experiment_name"),
    )
    # Exclude lists of a deleted experiment with the same name, and lists that `_record_assignments` skipped.
    .where(assignments.c.time <= bindparam("served_at"), assignments.c.clicked < assignments.c.lists)
    .values(clicked=assignments.c.clicked + 1)
)
