"""Convert the callers' pandas and Polars objects. pandas is optional, and is never imported here."""

import sys
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing.opening import TableInput
from kgserve.trainer.importing.sources.base import CHUNK_ROWS
from kgserve.trainer.importing.sources.frames import spool_frames, wrap_frame
from kgserve.trainer.importing.sources.python_values import convert_columns, convert_to_text

if TYPE_CHECKING:
    import pandas

TableLike: TypeAlias = Union[pl.DataFrame, pl.LazyFrame, "pandas.DataFrame", str, PathLike[str]]
Id: TypeAlias = str | int | float


def convert_table(name: str, table: TableLike) -> TableInput:
    """Return the path or table source of `table`, which is the argument `name`."""
    if isinstance(table, str | PathLike):
        return Path(table).expanduser()
    if isinstance(table, pl.DataFrame):
        return wrap_frame(name, table)
    if isinstance(table, pl.LazyFrame):
        return spool_frames(name, table.collect_batches(chunk_size=CHUNK_ROWS))
    if "pandas" not in sys.modules or not isinstance(table, sys.modules["pandas"].DataFrame):
        raise TypeError(f"{name} must be a pandas or Polars DataFrame or a path, not {type(table).__name__}")
    index_names = [each for each in table.index.names if each is not None and each not in table.columns]
    frame = table.reset_index(index_names) if index_names else table
    if frame.columns.has_duplicates:
        repeated_name = frame.columns[frame.columns.duplicated()][0]
        raise UserError(f"{name} has two columns named {repeated_name!r}. Rename one of them.")
    starts = range(0, len(frame), CHUNK_ROWS) or [0]
    return spool_frames(
        name, (_convert_pandas(name, frame.iloc[start : start + CHUNK_ROWS]) for start in starts)
    )


def _convert_pandas(name: str, frame: "pandas.DataFrame") -> pl.DataFrame:
    """`pl.from_pandas` needs PyArrow for text columns, and rejects a column that mixes numbers and text."""
    columns: list[pl.Series] = []
    for label, cells in frame.items():
        if getattr(cells.dtype, "tz", None) is not None:
            utc_times = cells.dt.tz_convert(None).to_numpy("datetime64[us]")
            columns.append(pl.Series(str(label), utc_times).dt.replace_time_zone("UTC"))
        elif cells.dtype.kind in "Mm" and hasattr(cells.dtype, "str"):
            columns.append(pl.Series(str(label), cells.to_numpy(f"{cells.dtype.kind}8[us]")))
        elif cells.dtype.kind in "biuf" and hasattr(cells.dtype, "str"):  # a NumPy dtype
            columns.append(pl.Series(str(label), cells.to_numpy()))
        else:
            values = cells.astype(object).where(cells.notna(), None).tolist()
            columns += convert_columns(name, {str(label): values}).get_columns()
    return pl.DataFrame(columns)


def convert_ids(name: str, ids: Id | Iterable[Id]) -> list[str]:
    """Return the distinct `ids` as an import stores them: 17, 17.0 and "17" are one id."""
    if isinstance(ids, pl.DataFrame) or getattr(ids, "ndim", 1) > 1:
        raise TypeError(f"{name} must be one id or a sequence of ids, such as one column of a DataFrame")
    values: Any = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else ids
    texts = [convert_to_text(value) for value in values]
    if not all(isinstance(text, str) for text in texts):
        raise UserError(f"{name} has a missing value, or one that is not a number or text.")
    return list(dict.fromkeys(texts))
