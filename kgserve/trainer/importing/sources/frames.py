"""Table sources from typed Polars frames: Parquet files, query results and DataFrames."""

import io
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import (
    CHUNK_ROWS,
    LINE,
    RESERVED_COLUMNS,
    TEXT_LIST,
    TableSource,
    create_source,
)


def join_names(outer_name: str | None, inner_name: str) -> str:
    """Name a nested value. The API's `attributes` and `properties` objects add no prefix."""
    return inner_name if outer_name in (None, "attributes", "properties") else f"{outer_name}.{inner_name}"


def _convert_to_text(name: str, cell: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr, bool]]:
    """Yield the name, the expression and whether it is a list, for each text column that `cell` gives."""
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _convert_to_text(
                join_names(name, field.name), cell.struct.field(field.name), field.dtype
            )
    elif isinstance(dtype, pl.Array):
        yield from _convert_to_text(name, cell.arr.to_list(), pl.List(dtype.inner))
    elif isinstance(dtype, pl.Map):
        entry = pl.Struct({"key": dtype.key, "value": dtype.value})
        yield from _convert_to_text(name, cell.map.entries(), pl.List(entry))
    elif isinstance(dtype, pl.List):
        for inner_name, element, is_list in _convert_to_text(name, pl.element(), dtype.inner):
            yield inner_name, cell.list.eval(element.explode() if is_list else element), True
    elif dtype.is_float():
        # pandas stores integers as floats if one is missing, and the id 17850.0 must stay 17850.
        yield name, cell.fill_nan(None).cast(pl.String).str.strip_suffix(".0"), False
    elif dtype == pl.Binary:
        yield name, cell.bin.encode("hex"), False
    elif dtype == pl.Duration:
        yield from _convert_to_text(name, cell.dt.total_microseconds() / 1e6, pl.Float64)
    elif dtype == pl.Object:
        yield name, cell.map_elements(str, pl.String), False
    else:
        yield name, cell.cast(pl.String), False


def _plan_text_columns(schema: pl.Schema) -> tuple[list[str], list[pl.Expr]]:
    """Return the header for frames of `schema`, and the expressions that select its columns as text."""
    text_columns = [
        text_column
        for index, (name, dtype) in enumerate(schema.items())
        if name not in RESERVED_COLUMNS
        for text_column in _convert_to_text(name, pl.nth(index), dtype)
    ]
    return (
        [name for name, _, _ in text_columns],
        [cell.alias(str(index)) for index, (_, cell, _) in enumerate(text_columns)],
    )


def _add_line_numbers(frame: pl.DataFrame, previous_row_count: int) -> pl.DataFrame:
    return frame.with_columns((pl.int_range(pl.len()) + previous_row_count + 1).alias(LINE))


def _wrap_frames(
    name: str, schema: pl.Schema, read_frames: Callable[[], Iterator[pl.DataFrame]]
) -> TableSource:
    header, cells = _plan_text_columns(schema)

    def read_text_frames() -> Iterator[pl.DataFrame]:
        row_count = 0
        for frame in read_frames():
            yield _add_line_numbers(frame.select(cells), row_count)
            row_count += frame.height

    return create_source(name, header, read_text_frames, line_label="row")


def wrap_frame(name: str, frame: pl.DataFrame) -> TableSource:
    return _wrap_frames(name, frame.schema, lambda: frame.iter_slices(CHUNK_ROWS))


def open_parquet(path: Path) -> TableSource:
    @contextmanager
    def scan_file() -> Iterator[pl.LazyFrame]:
        try:
            with streams.open_bytes(path) as file:
                yield pl.scan_parquet(file.read() if streams.is_compressed(path) else path, glob=False)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"{path} is not a Parquet file that can be read: {error}") from error

    def read_frames() -> Iterator[pl.DataFrame]:
        with scan_file() as rows:
            yield from rows.collect_batches(chunk_size=CHUNK_ROWS)

    with scan_file() as rows:
        return _wrap_frames(str(path), rows.collect_schema(), read_frames)


def spool_frames(name: str, frames: Iterable[pl.DataFrame], line_label: str = "row") -> TableSource:
    """Read `frames` once, into an unnamed temporary file from which the source can be read repeatedly.

    The frames may differ in their columns and types. One that has no LINE column is numbered.
    """
    spool = _FrameSpool()
    is_list: dict[str, bool] = {}
    row_count = 0
    for frame in frames:
        frame = frame if LINE in frame.columns else _add_line_numbers(frame, row_count)
        row_count += frame.height
        header, cells = _plan_text_columns(frame.schema)
        frame = frame.select(*cells, *(column for column in RESERVED_COLUMNS if column in frame.columns))
        for column, dtype in zip(header, frame.dtypes, strict=False):
            is_list[column] = is_list.get(column, False) or dtype == TEXT_LIST
        spool.append(header, frame)

    def select_column(column: str, header: list[str], frame: pl.DataFrame) -> pl.Expr:
        if column not in header:
            return pl.lit(None, TEXT_LIST if is_list[column] else pl.String)
        index = header.index(column)
        cell = pl.nth(index)
        if is_list[column] and frame.to_series(index).dtype != TEXT_LIST:
            return pl.when(cell.is_not_null()).then(pl.concat_list(cell))
        return cell

    def read_frames() -> Iterator[pl.DataFrame]:
        for header, frame in spool.iter_frames():
            yield frame.select(
                *(
                    select_column(column, header, frame).alias(str(index))
                    for index, column in enumerate(is_list)
                ),
                *frame.columns[len(header) :],
            )

    return create_source(name, list(is_list), read_frames, line_label=line_label)


class _FrameSpool:
    """Compressed frames in a file that has no name, so that a killed import leaves no copy of the rows."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[tuple[list[str], int, int]] = []  # (header, offset, size)

    def append(self, header: list[str], frame: pl.DataFrame) -> None:
        buffer = io.BytesIO()
        frame.write_ipc(buffer, compression="lz4")
        self._entries.append((header, self._file.seek(0, os.SEEK_END), buffer.tell()))
        try:
            remaining = buffer.getbuffer()
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            raise UserError(
                f"Cannot write to the temporary directory {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory with more free space."
            ) from error

    def iter_frames(self) -> Iterator[tuple[list[str], pl.DataFrame]]:
        for header, offset, size in self._entries:
            self._file.seek(offset)
            yield header, pl.read_ipc(io.BytesIO(self._file.read(size)))
