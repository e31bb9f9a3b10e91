"""Reading the histories that real-time state is computed from: of all users, or of those with new events."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, select, tuple_

from kgserve.store.columns import (
    EVENT_COLUMNS,
    EventColumns,
    aggregate_columns,
    event_time,
    parse_event_columns,
)
from kgserve.store.database import Database, State
from kgserve.store.sql import fetch_rows, match_any
from kgserve.store.tables import events

WINDOW_EVENTS = 4_000_000
"""The approximate number of latest events that a worker holds in memory."""
WINDOW_STEP = 1_000_000
"""The window's start moves after this many sequence numbers, so that all workers agree on it."""
WINDOW_SAMPLE_SIZE = 2_000
CHUNK_EVENTS = 200_000


class WindowStart(NamedTuple):
    """The oldest event of the window, in the order of (time, sequence number). Undated events are oldest."""

    start_time: int = -(2**62)
    start_sequence: int = 0


_HISTORIES = aggregate_columns(*EVENT_COLUMNS).where(
    events.c.sequence + 0 <= bindparam("until"),  # the addition keeps the planner on the index by user
    tuple_(event_time, events.c.sequence)
    >= tuple_(bindparam("start_time", type_=BigInteger), bindparam("start_sequence", type_=BigInteger)),
)
_BY_KEY_RANGE = _HISTORIES.where(
    events.c.user_key >= bindparam("begin"), events.c.user_key < bindparam("end")
)
_new_events = events.alias("new_events")
_BY_NEW_EVENTS = _HISTORIES.where(
    events.c.user_key.in_(
        select(_new_events.c.user_key).where(
            _new_events.c.sequence > bindparam("after"), _new_events.c.sequence <= bindparam("until")
        )
    )
)
_SAMPLE = select(event_time, events.c.sequence).where(match_any(events.c.sequence, "sequences"))


def find_window_start(database: Database, sequence: int) -> WindowStart:
    """Estimate where the latest WINDOW_EVENTS begin, from evenly spaced sequence numbers."""
    end = sequence // WINDOW_STEP * WINDOW_STEP
    if end <= WINDOW_EVENTS:
        return WindowStart()
    stride = max(end // WINDOW_SAMPLE_SIZE, 1)
    with database.connect() as connection:
        sample = sorted(
            fetch_rows(connection, _SAMPLE, sequences=range(stride, end + 1, stride)), reverse=True
        )
    return (
        WindowStart(*sample[WINDOW_EVENTS // stride])
        if len(sample) > WINDOW_EVENTS // stride
        else WindowStart()
    )


def read_all_histories(database: Database, state: State, window: WindowStart) -> Iterator[EventColumns]:
    """Yield the window's events up to `state.sequence`, in at least one chunk of whole histories."""
    step = max(CHUNK_EVENTS * state.last_key // max(state.events, 1), 1)
    for begin in range(0, state.last_key + 1, step):
        with database.connect() as connection:
            parameters = {"begin": begin, "end": begin + step, "until": state.sequence, **window._asdict()}
            row = fetch_rows(connection, _BY_KEY_RANGE, **parameters)[0]
        yield parse_event_columns(row).sort_by_user()


def read_new_histories(database: Database, after: int, until: int, window: WindowStart) -> EventColumns:
    """Return the window's events up to sequence number `until`, of the users with one after `after`."""
    with database.connect() as connection:
        row = fetch_rows(connection, _BY_NEW_EVENTS, after=after, until=until, **window._asdict())[0]
    return parse_event_columns(row).sort_by_user()
