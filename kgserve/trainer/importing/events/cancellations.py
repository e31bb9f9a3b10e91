"""Find the lines of cancelled, failed and refunded orders."""

import polars as pl
from sqlalchemy import select

from kgserve.store import tables
from kgserve.store.database import Database
from kgserve.store.sql import fetch_rows, match_any
from kgserve.trainer.importing.cells.numbers import is_filled
from kgserve.trainer.importing.cells.timestamps import ZERO_TIME_PATTERN
from kgserve.trainer.importing.events.types import parse_labels

CANCELLED_REASON = "cancelled, failed or refunded order"
CANCELLED_STATUS_PATTERN = (
    r"(?i)^(?:wc-)?(?:cancell?ed|cancel|void|voided|failed|declined|rejected|refunded|returned|unavailable"
    r"|fraud|expired|abandoned|draft|checkout-draft|trash)$"
)


def is_cancelled_status(statuses: pl.Series) -> pl.Series:
    return statuses.str.contains(CANCELLED_STATUS_PATTERN).fill_null(False)


def is_cancellation(cells: pl.Series) -> pl.Series:
    """Return whether each cell of a column such as `cancelled_at` is a time or a yes."""
    return is_filled(cells) & ~cells.str.contains(ZERO_TIME_PATTERN) & parse_labels(cells).fill_null(True)


def is_stored_line(database: Database, order_ids: pl.Series, item_ids: pl.Series) -> pl.Series:
    """Return whether a stored event has each row's order and item. It is False where the order is null."""
    events, items = tables.events.c, tables.items.c
    statement = (
        select(events.order_id, items.item_id)
        .join(tables.items, items.key == events.item_key)
        .where(match_any(events.order_id, order_ids.drop_nulls().unique().to_list()), tables.event_is_visible)
    )
    with database.connect() as connection:
        stored_lines = set(map(tuple, fetch_rows(connection, statement)))
    return pl.Series(
        [line in stored_lines for line in zip(order_ids, item_ids, strict=True)], dtype=pl.Boolean
    )
