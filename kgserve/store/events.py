"""Validating posted events, and storing them durably and exactly once."""

import math
import time
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection

from kgserve.store import event_rows
from kgserve.store.database import Database, Writer, get_current_time
from kgserve.store.event_rows import delete_events, find_customer_lines, find_rows, insert_event_rows
from kgserve.store.event_types import DEFAULT_RATING_THRESHOLD, add_type_codes, resolve_event_type
from kgserve.store.identity import (
    ITEM,
    ORDER_ID,
    POSITION,
    RATING_TYPES,
    TIME,
    USER,
    EventMatcher,
    EventRow,
    find_customer_owned_lines,
)
from kgserve.store.items import create_items, find_item_keys
from kgserve.store.key_cache import KeyCache
from kgserve.store.metadata import find_metadata
from kgserve.store.records import Event, EventWriteResult
from kgserve.store.settings import WEIGHTLESS_TYPES, Settings
from kgserve.store.tombstones import LINE_SEPARATOR, find_tombstones
from kgserve.store.users import GUEST_PREFIX, add_users, find_users, touch_users

# How far ahead a timestamp may be, in seconds. It allows for clock skew and for a local time read as UTC.
MAX_FUTURE_SECONDS = 86_400


def validate_event(event: Event, settings: Settings) -> tuple[str, str] | None:
    """Return the name of the first invalid field and an error message, or None if `event` is valid."""
    if event.type not in settings.event_weights and event.type not in WEIGHTLESS_TYPES:
        return "type", f"unknown type {event.type!r}; the known types are {', '.join(settings.event_types)}"
    if event.type == "rating" and event.value is None:
        return "value", "a rating needs a value"
    if event.user_id is None and event.order_id is None:
        return "user_id", "an event needs a user_id, or an order_id if it is a guest's"
    if event.timestamp is not None and event.timestamp > time.time() + MAX_FUTURE_SECONDS:
        return "timestamp", "must not be more than 24 hours in the future"
    if event.weight is not None and not 0 <= event.weight < math.inf:
        return "weight", "must be a finite number of 0 or more"
    return None


def write_events(
    database: Database, settings: Settings, batches: Sequence[Sequence[Event]]
) -> list[EventWriteResult]:
    """Store batches of valid events in one commit, and return a result for each batch."""
    with database.write() as writer:
        accepted_counts = _store_batches(writer, settings, batches) if any(batches) else [0] * len(batches)
    return [
        EventWriteResult(accepted_count, len(batch) - accepted_count)
        for batch, accepted_count in zip(batches, accepted_counts, strict=True)
    ]


def _store_batches(writer: Writer, settings: Settings, batches: Sequence[Sequence[Event]]) -> list[int]:
    """Return each batch's count of accepted events. Working on columns takes a third of the time of rows."""
    connection = writer.connection
    customer_ids, item_ids, types, values, timestamps, event_ids, order_ids, request_ids, weights = zip(
        *chain.from_iterable(batches), strict=True
    )
    user_ids = [
        GUEST_PREFIX + order_id if user_id is None else user_id
        for user_id, order_id in zip(customer_ids, order_ids, strict=True)
    ]
    type_names = _resolve_types(connection, settings, types, values)
    type_codes = add_type_codes(connection, dict.fromkeys(type_names))
    cache = KeyCache(connection)
    user_keys, item_keys = (
        cache.get_keys(find_users, set(user_ids)),
        cache.get_keys(find_item_keys, set(item_ids)),
    )
    # Arrival times differ by a microsecond, so that equal events remain distinct when exported and imported.
    arrival_times = enumerate(timestamps, get_current_time() - len(timestamps))
    columns: list[Sequence[Any]] = [
        # A duplicate creates no user and no item, so a new one is represented by its id until it is stored.
        list(map(user_keys.get, user_ids, user_ids)),
        list(map(item_keys.get, item_ids, item_ids)),
        [type_codes[name] for name in type_names],
        [arrival if seconds is None else round(seconds * 1e6) for arrival, seconds in arrival_times],
        values,
        event_ids,
        order_ids,
        request_ids,
        weights,
        [seconds is None or None for seconds in timestamps],
        range(len(user_ids)),
    ]

    accepted_counts = [len(batch) for batch in batches]
    obsolete_sequences: list[int] = []
    if any(column.count(None) < len(column) for column in (timestamps, event_ids, order_ids)):
        rows = list(zip(*columns, strict=True))
        tombstone_ids = {
            index: user_id if customer_ids[index] is not None else user_id + LINE_SEPARATOR + item_ids[index]
            for index, user_id in enumerate(user_ids)
            if timestamps[index] is not None
        }
        excluded = _find_erased_positions(connection, rows, tombstone_ids)
        if order_ids.count(None) < len(order_ids):
            owned_positions, obsolete_sequences = _match_guest_lines(writer, type_codes, rows, customer_ids)
            excluded.update(owned_positions)
        matcher = EventMatcher(type_codes, _find_candidates(writer, type_codes, rows))
        accepted_counts = [
            sum(matcher.apply_batch([row for row in rows[start:end] if row[POSITION] not in excluded]))
            for start, end in pairwise(accumulate(accepted_counts, initial=0))
        ]
        positions, corrected_rows, replaced_sequences = matcher.get_changes()
        obsolete_sequences += replaced_sequences
        if len(positions) < len(rows):
            new_rows = sorted([*map(rows.__getitem__, positions), *corrected_rows], key=itemgetter(POSITION))
            columns = list(zip(*new_rows, strict=True))
    if columns:
        _append_events(writer, columns)
    delete_events(writer, obsolete_sequences)
    return accepted_counts


def _resolve_types(
    connection: Connection, settings: Settings, types: Sequence[str], values: Sequence[float | None]
) -> Sequence[str]:
    if values.count(None) == len(values):
        return types
    threshold = settings.rating_threshold
    if threshold is None and "rating" in types:
        threshold = find_metadata(connection, "rating_threshold")
    if threshold is None:
        threshold = DEFAULT_RATING_THRESHOLD
    return [resolve_event_type(name, value, threshold) for name, value in zip(types, values, strict=True)]


def _find_erased_positions(
    connection: Connection, rows: Sequence[EventRow], tombstone_ids: Mapping[int, str]
) -> set[int]:
    """Return the positions of the rows that a tombstone covers, given the id to look up for each position."""
    tombstones = find_tombstones(connection, set(tombstone_ids.values())) if tombstone_ids else {}
    if not tombstones:
        return set()
    return {
        position
        for position, tombstone_id in tombstone_ids.items()
        if tombstone_id in tombstones and rows[position][TIME] <= tombstones[tombstone_id].last_time
    }


def _match_guest_lines(
    writer: Writer,
    type_codes: Mapping[str, int],
    rows: Sequence[EventRow],
    customer_ids: Sequence[str | None],
) -> tuple[list[int], list[int]]:
    """Return the guests' lines that belong to a customer: positions in `rows`, and stored sequences."""
    connection, last_sequence = writer.connection, writer.state.sequence
    guest_rows = [row for row in rows if customer_ids[row[POSITION]] is None]
    customer_rows = [
        row for row in rows if row[ORDER_ID] is not None and customer_ids[row[POSITION]] is not None
    ]
    guest_keys = find_users(connection, {GUEST_PREFIX + row[ORDER_ID] for row in customer_rows})
    stored_guest_rows = find_rows(connection, event_rows.BY_USER, list(guest_keys.values()), last_sequence)
    stored_item_rows = [row for row in guest_rows if type(row[ITEM]) is int]
    stored_customer_rows = find_customer_lines(connection, stored_item_rows, last_sequence)
    return (
        find_customer_owned_lines(type_codes, guest_rows, [*stored_customer_rows, *customer_rows]),
        find_customer_owned_lines(type_codes, stored_guest_rows, customer_rows),
    )


def _find_candidates(
    writer: Writer, type_codes: Mapping[str, int], rows: Sequence[EventRow]
) -> list[EventRow]:
    """Return the stored events that share a key with one of `rows`, without reading whole histories."""
    rating_codes = [type_codes[name] for name in RATING_TYPES if name in type_codes]
    event_id_keys, order_keys, time_keys = [], [], []
    for user, item, type_code, event_time, _, event_id, order_id, _, _, time_is_arrival, _ in rows:
        if type(user) is not int or type(item) is not int:
            continue
        if event_id is not None:
            event_id_keys.append((event_id, user))
        if order_id is not None:
            order_keys.append((order_id, item, user))
        if time_is_arrival:
            continue
        if type_code in rating_codes:
            time_keys += [(user, item, code, event_time) for code in rating_codes]
        else:
            time_keys.append((user, item, type_code, event_time))
    lookups: list[tuple[Any, Sequence[object]]] = [
        (event_rows.BY_EVENT_ID, event_id_keys),
        (event_rows.BY_ORDER_LINE, order_keys),
        (event_rows.BY_TIME, time_keys),
    ]
    candidates = {
        row
        for statement, keys in lookups
        for row in find_rows(writer.connection, statement, set(keys), writer.state.sequence)
    }
    return sorted(candidates, key=itemgetter(POSITION))


def _append_events(writer: Writer, columns: list[Sequence[Any]]) -> None:
    """Insert the columns of event rows under new sequences, creating the users and items that are ids."""
    users, items = dict.fromkeys(columns[USER]), dict.fromkeys(columns[ITEM])
    touch_users(writer, [user for user in users if type(user) is int])
    for index, new_keys in (
        (USER, add_users(writer, [user for user in users if type(user) is str])),
        (ITEM, create_items(writer, [item for item in items if type(item) is str])),
    ):
        if new_keys:
            columns[index] = list(map(new_keys.get, columns[index], columns[index]))
    event_count = len(columns[USER])
    columns[POSITION] = range(writer.state.sequence + 1, writer.state.sequence + 1 + event_count)
    insert_event_rows(writer.connection, columns)
    writer.state.sequence += event_count
    writer.state.events += event_count
    writer.mark_changed()
