"""Reading many events as arrays.

The database aggregates each integer column into one comma-separated string, which NumPy parses several
times faster than a driver creates rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, ColumnElement, Select, Text, case, cast, func, select

from kgserve.store.tables import events

NO_TIME = -1  # shorter than any other sentinel; one microsecond before 1970
FIXED_POINT_SCALE, MAX_MAGNITUDE = 1000, 1e12


def _encode_fixed_point(column: ColumnElement[float]) -> ColumnElement[int]:
    """Return the magnitude in thousandths, or -1 for null."""
    magnitude = func.abs(column)
    clamped = case((magnitude > MAX_MAGNITUDE, MAX_MAGNITUDE), else_=magnitude)
    return case((column.is_(None), -1), else_=cast(func.round(clamped * FIXED_POINT_SCALE), BigInteger))


event_time = func.coalesce(events.c.time, NO_TIME).label("time")
EVENT_COLUMNS = (
    events.c.sequence,
    events.c.user_key,
    events.c.item_key,
    events.c.type,
    event_time,
    _encode_fixed_point(events.c.value).label("quantity"),
    _encode_fixed_point(events.c.weight).label("weight"),
)


class EventColumns(NamedTuple):
    sequences: NDArray[np.int64]
    user_keys: NDArray[np.int64]
    item_keys: NDArray[np.int64]
    types: NDArray[np.int16]
    times: NDArray[np.float64]  # seconds since 1970; NaN for an undated event
    quantities: NDArray[np.float32]  # the magnitude of `value`, or 1 if it is missing or 0
    weights: NDArray[np.float32]

    def select(self, index: Any) -> "EventColumns":
        return EventColumns._make(column[index] for column in self)

    def sort_by_user(self) -> "EventColumns":
        """Sort by user key, and then by sequence number."""
        return self.select(np.lexsort((self.sequences, self.user_keys)))


def aggregate_columns(*columns: ColumnElement[int]) -> Select[*tuple[Any, ...]]:
    """Select one row with a string for each column. The database chooses one order for all the strings."""
    return select(*(func.aggregate_strings(cast(column, Text), ",") for column in columns))


def parse_event_columns(row: tuple[str | None, ...]) -> EventColumns:
    """Parse the row of `aggregate_columns(*EVENT_COLUMNS)`."""
    matrix = np.fromstring(",".join(filter(None, row)), np.int64, sep=",").reshape(len(row), -1)
    sequences, user_keys, item_keys, types, times, quantities, weights = matrix
    return EventColumns(
        sequences,
        user_keys,
        item_keys,
        types.astype(np.int16),
        np.where(times == NO_TIME, np.nan, times / 1e6),
        np.where(quantities > 0, quantities / FIXED_POINT_SCALE, 1).astype(np.float32),
        np.where(weights >= 0, weights / FIXED_POINT_SCALE, 1).astype(np.float32),
    )
