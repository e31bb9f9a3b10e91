"""Polars frames from columns of Python objects, as database drivers and pandas give them."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from types import NoneType
from typing import Any

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing.sources.records import create_series, flatten_record

_NATIVE_TYPES: dict[type, type[pl.DataType]] = {
    str: pl.String,
    int: pl.Int64,
    float: pl.Float64,
    bool: pl.Boolean,
    date: pl.Date,
}


def convert_columns(source_name: str, columns: Mapping[str, Sequence[Any]]) -> pl.DataFrame:
    """A column of one simple type keeps it. Others become text, and nested values are flattened."""
    try:
        return pl.DataFrame(
            [series for name, values in columns.items() for series in _convert_column(name, values)]
        )
    except (UnicodeError, pl.exceptions.DuplicateError) as error:
        raise UserError(f"Cannot convert the columns of {source_name}: {error}") from error


def _convert_column(name: str, values: Sequence[Any]) -> list[pl.Series]:
    value_types = set(map(type, values)) - {NoneType} or {str}
    if len(value_types) == 1 and (dtype := _NATIVE_TYPES.get(*value_types)):
        with suppress(TypeError, OverflowError):  # an integer of more than 64 bits
            return [pl.Series(name, values, dtype)]
    if value_types == {datetime}:
        with suppress(ValueError, TypeError):  # times with and without a zone
            return [pl.Series(name, values)]
    rows = [flatten_record({name: convert_to_text(value)}) for value in values]
    filled_names = {column: None for row in rows for column, cell in row.items() if cell is not None}
    return [create_series(column, [row.get(column) for row in rows]) for column in filled_names or [name]]


def convert_to_text(value: Any) -> Any:
    """Return `value` with text in place of every scalar. A whole number has no fraction, as in an id."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, float | Decimal):
        if math.isnan(value):
            return None
        return str(int(value)) if math.isfinite(value) and value == int(value) else str(value)
    if isinstance(value, bytes | memoryview):
        return value.hex()
    if isinstance(value, Mapping):
        return {str(key): convert_to_text(member) for key, member in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [convert_to_text(element) for element in value]
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        return convert_to_text(value.tolist())
    return str(value)
