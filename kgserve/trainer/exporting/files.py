"""Writing an output atomically, in the format of its file extension."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from kgserve.store.errors import UserError

SPREADSHEET_SUFFIXES = (".csv", ".tsv")
FORMULA_PATTERN = r"^(?:[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20])"
NUMBER_PATTERN = r"^[-+]?[0-9]+(\.[0-9]+)?$"

_WRITERS: dict[str, Callable[[pl.LazyFrame, Path], object]] = {
    ".csv": lambda rows, path: rows.sink_csv(path, quote_style="non_numeric"),
    ".tsv": lambda rows, path: rows.sink_csv(path, quote_style="non_numeric", separator="\t"),
    ".parquet": lambda rows, path: rows.sink_parquet(path),
    ".jsonl": lambda rows, path: rows.sink_ndjson(path),
}


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise UserError(f"{path} must end in one of {', '.join(_WRITERS)}.")


def escape_formulas(text: pl.Series, path: Path) -> pl.Series:
    """If a spreadsheet can open `path`, prefix an apostrophe to each value that it would run as a formula."""
    if path.suffix.lower() not in SPREADSHEET_SUFFIXES:
        return text
    is_formula = text.str.contains(FORMULA_PATTERN) & ~text.str.contains(NUMBER_PATTERN)
    return ("'" + text).zip_with(is_formula, text).alias(text.name)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path beside `target`, and rename it to `target` if the block succeeds."""
    try:
        with tempfile.TemporaryDirectory(
            prefix=".kgserve-export-", dir=target.absolute().parent
        ) as directory:
            yield (path := Path(directory) / f"output{target.suffix}")
            path.replace(target)
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror or error}. Choose another path.") from error


def write_table(frames: Iterable[pl.DataFrame], target: Path) -> int:
    """Stream `frames` into one table, and return its row count."""
    with write_atomically(target) as path:
        part_paths, row_count = [], 0
        for index, frame in enumerate(frames):
            part_paths.append(path.with_name(f"{index}.arrow"))
            frame.write_ipc(part_paths[-1])
            row_count += frame.height
        _WRITERS[target.suffix.lower()](pl.scan_ipc(part_paths, glob=False), path)
    return row_count
