"""Stream the result of a query into a table source, optionally only from a watermark on."""

import heapq
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

import polars as pl
from psycopg.types.datetime import TimestamptzLoader
from psycopg.types.string import TextLoader
from sqlalchemy import ColumnClause, Connection, CursorResult, column, literal_column, or_, select, text

from kgserve.store.errors import UserError
from kgserve.trainer.importing.sources.base import TableSource
from kgserve.trainer.importing.sources.frames import spool_frames
from kgserve.trainer.importing.sources.python_values import convert_columns

FETCH_ROWS = 100_000
_QUERY_START = re.compile(r"(?is)(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+(?:select|with|values|table|from)\b")
_ISO_DATE_START = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


@dataclass
class Cursor:
    """The position of an incremental query in a column whose values increase with insertion.

    The next watermark trails the highest value by `overlap_rows`, so that a transaction that commits after a
    later one is still read, and so that a few values far in the future cannot hide the rows after them.
    """

    column_name: str
    overlap_rows: int
    watermark: Any = None  # the lowest value to read; None reads all rows
    _highest_values: list[Any] = field(default_factory=list)

    def observe_values(self, values: Sequence[Any]) -> None:
        values = [value for value in values if value is not None]
        if values and not _is_ordered_by_insertion(values[0]):
            raise UserError(
                f"cursor_column {self.column_name} has the value {values[0]!r:.60}. It must hold numbers, "
                "timestamps, or text in ISO 8601."
            )
        try:
            self._highest_values = heapq.nlargest(
                self.overlap_rows, [*reversed(values), *self._highest_values]
            )
        except TypeError:
            raise UserError(f"cursor_column {self.column_name} mixes values of several types.") from None

    def get_next_watermark(self) -> Any:
        return self._highest_values[-1] if self._highest_values else None


def _is_ordered_by_insertion(value: object) -> bool:
    if isinstance(value, str):
        return _ISO_DATE_START.match(value) is not None
    return isinstance(value, int | float | Decimal | date)


def read_query(
    connection: Connection,
    name: str,
    query: str,
    cursor: Cursor | None = None,
    on_progress: Callable[[int], object] = lambda row_count: None,
) -> TableSource:
    """Run `query` once and spool its rows to a temporary file."""
    query = query.strip().rstrip(";")
    if not _QUERY_START.match(query):
        raise UserError(f"{name} must be one SELECT statement, but starts with {query[:30]!r}.")
    row_count = 0

    def read_frames() -> Iterator[pl.DataFrame]:
        nonlocal row_count
        with _execute_query(connection, query, cursor) as result:
            column_names = list(result.keys())
            _check_column_names(name, column_names, cursor)
            for rows in result.partitions(FETCH_ROWS):
                columns = dict(zip(column_names, zip(*rows, strict=True), strict=True))
                if cursor:
                    cursor.observe_values(columns[cursor.column_name])
                row_count += len(rows)
                on_progress(row_count)
                yield convert_columns(name, columns)
            if not row_count:
                yield pl.DataFrame(schema=dict.fromkeys(column_names, pl.String))

    source = spool_frames(name, read_frames())
    if not row_count and cursor and cursor.watermark is not None:
        # Even the row at the watermark is gone, so the table may have been emptied and its ids restarted.
        cursor.watermark = None
        return read_query(connection, name, query, cursor, on_progress)
    return source


def _execute_query(connection: Connection, query: str, cursor: Cursor | None) -> CursorResult[Any]:
    # Escaping every colon keeps `'12:30'` and `x::text` from being read as bind parameters.
    statement: Any = text(query.replace(":", r"\:") + "\n")
    if cursor and cursor.watermark is not None:
        cursor_column: ColumnClause[Any] = column(cursor.column_name)
        statement = (
            select(literal_column("*"))
            .select_from(statement.columns().subquery("source_rows"))
            .where(or_(cursor_column >= cursor.watermark, cursor_column.is_(None)))
        )
    if connection.dialect.driver == "psycopg":
        # Converting datetime objects would double the cost of a row. Only a cursor needs their order.
        driver_connection: Any = connection.connection.driver_connection
        driver_connection.adapters.register_loader("timestamptz", TimestamptzLoader if cursor else TextLoader)
    return connection.execute(statement, execution_options={"yield_per": FETCH_ROWS})


def _check_column_names(name: str, column_names: Sequence[str], cursor: Cursor | None) -> None:
    if repeated_names := [column_name for column_name in column_names if column_names.count(column_name) > 1]:
        raise UserError(f"{name} has two columns named {repeated_names[0]!r}. Rename one of them with AS.")
    if cursor and cursor.column_name not in column_names:
        raise UserError(
            f"cursor_column {cursor.column_name} is not a column of {name}, "
            f"which has {', '.join(column_names)}."
        )
