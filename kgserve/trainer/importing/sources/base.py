"""The interface through which files, SQL queries and DataFrames are imported."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from kgserve.trainer.importing.mapping import ColumnMapping

# The reserved columns of a frame. No table column has such a name, since no stored text may contain NUL.
LINE = "\0line"  # the row's position in the source, from 1
ROW_ERROR = "\0error"  # optional; not null in a bad row, and completes the sentence "the row ..."
SKIP_REASON = "\0skip"  # optional; not null in a row that is left out and counted under this reason
RESERVED_COLUMNS = (LINE, ROW_ERROR, SKIP_REASON)

CHUNK_ROWS = 250_000
WHITESPACE = " \t\n\r\0\u00a0\u2009\u202f\u3000\ufeff\u200b\u200e\u200f"
TEXT_LIST = pl.List(pl.String)


@dataclass(frozen=True)
class TableSource:
    """A named stream of frames.

    Each frame has LINE and all of `columns`. A column has the type String or TEXT_LIST in every frame, so
    that ids such as `007` and `1e5` survive. Text is stripped, and an empty cell is null.
    """

    name: str  # for messages and the report
    columns: Sequence[str]
    read_frames: Callable[[], Iterator[pl.DataFrame]]  # each call starts again from the first row
    line_label: str = "line"  # what LINE counts
    separator: str | None = None  # of delimited text
    has_header: bool = True  # if False, the columns are named "1", "2", ...
    duplicate_columns: frozenset[str] = frozenset()  # names that the header repeats; reading one is an error
    mapping: ColumnMapping = field(default_factory=ColumnMapping)


def create_source(
    name: str,
    header: Sequence[str],
    read_frames: Callable[[], Iterator[pl.DataFrame]],
    *,
    line_label: str = "line",
    separator: str | None = None,
    has_header: bool = True,
) -> TableSource:
    """Create a source from frames that have a column for each name of `header`, then reserved columns.

    Cells are stripped. Unnamed columns, empty rows and repetitions of the header are dropped.
    """
    names = [column.replace("\0", "").strip(WHITESPACE) for column in header]
    indices: dict[str, int] = {}
    for index, column in enumerate(names):
        if column:
            indices.setdefault(column, index)

    def read_clean_frames() -> Iterator[pl.DataFrame]:
        for frame in read_frames():
            dtypes = frame.dtypes
            frame = frame.select(
                *(_strip(pl.nth(index), dtypes[index]).alias(str(index)) for index in indices.values()),
                *frame.columns[len(names) :],
            )
            cells = {column: pl.col(str(index)) for column, index in indices.items()}
            keep_mask = pl.any_horizontal(pl.exclude(LINE).is_not_null())
            if has_header and TEXT_LIST not in dtypes:
                keep_mask &= ~pl.all_horizontal(cell.eq_missing(column) for column, cell in cells.items())
            frame = frame.filter(keep_mask)
            frame.columns = [*indices, *frame.columns[len(indices) :]]
            if frame.height:
                yield frame

    duplicate_columns = frozenset(
        column for index, column in enumerate(names) if column and indices[column] != index
    )
    return TableSource(
        name, list(indices), read_clean_frames, line_label, separator, has_header, duplicate_columns
    )


def _strip(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype == TEXT_LIST:
        return pl.when(cell.list.len() > 0).then(cell.list.eval(_strip(pl.element(), pl.String())))
    return cell.str.strip_chars(WHITESPACE).replace("", None)


def replace_with_null(source: TableSource, null_text: str) -> TableSource:
    """Return a source in which the cells that equal `null_text` are empty."""

    def read_frames() -> Iterator[pl.DataFrame]:
        for frame in source.read_frames():
            yield frame.with_columns(pl.col(pl.String).replace(null_text, None))

    return replace(source, read_frames=read_frames)
