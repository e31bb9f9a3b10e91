"""Table sources from nested records, such as JSON objects."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing.sources.base import LINE, ROW_ERROR, TEXT_LIST, TableSource
from kgserve.trainer.importing.sources.frames import join_names, spool_frames

BATCH_RECORDS = 20_000
MAX_COLUMNS = 2_000

Cell = str | list[str | None] | None
# A record's values are text, booleans, None, lists and dicts. In its place, text describes a bad row.
NumberedRecord = tuple[int, Mapping[str, Any] | str]


def spool_records(name: str, records: Iterable[NumberedRecord], line_label: str = "line") -> TableSource:
    return spool_frames(name, _iter_frames(name, iter(records)), line_label)


def _iter_frames(name: str, records: Iterator[NumberedRecord]) -> Iterator[pl.DataFrame]:
    column_names: set[str] = set()
    while True:
        line_numbers: list[int] = []
        cells: defaultdict[str, list[Cell]] = defaultdict(lambda: [None] * BATCH_RECORDS)
        for index, (line_number, record) in enumerate(itertools.islice(records, BATCH_RECORDS)):
            line_numbers.append(line_number)
            row = {ROW_ERROR: record} if isinstance(record, str) else flatten_record(record)
            if not column_names.issuperset(row):
                column_names.update(row)
                if len(column_names) > MAX_COLUMNS:
                    raise UserError(
                        f"{name} has more than {MAX_COLUMNS:,} different keys, so it is not a table. "
                        "Write one object for each row, with the column names as its keys."
                    )
            for column, cell in row.items():
                cells[column][index] = cell
        if not line_numbers:
            return
        try:
            columns = [create_series(column, values[: len(line_numbers)]) for column, values in cells.items()]
        except UnicodeError as error:
            raise UserError(f"{name} has half of a surrogate pair in {error.args[1]!a:.80}.") from error
        yield pl.DataFrame([*columns, pl.Series(LINE, line_numbers)])


def create_series(name: str, cells: list[Cell]) -> pl.Series:
    if list not in set(map(type, cells)):
        return pl.Series(name, cells, pl.String)
    return pl.Series(name, [[cell] if isinstance(cell, str) else cell for cell in cells], TEXT_LIST)


def flatten_record(record: Mapping[str, Any], outer_name: str | None = None) -> dict[str, Cell]:
    row: dict[str, Cell] = {}
    for key, value in record.items():
        name = key if outer_name is None else join_names(outer_name, key)
        if value is None or isinstance(value, str):
            row[name] = value
        else:
            row |= _flatten_value(name, value)
    return row


def _flatten_value(name: str, value: Any) -> dict[str, Cell]:
    if isinstance(value, dict):
        return flatten_record(value, name)
    if isinstance(value, list):
        return _flatten_list(name, value)
    if isinstance(value, bool):
        return {name: "true" if value else "false"}
    return {name: None if value is None else str(value)}


def _flatten_list(name: str, elements: list[Any]) -> dict[str, Cell]:
    """A list of objects gives one list for each key, all aligned; name/value pairs give one column each."""
    if not elements:
        return {}
    if all(isinstance(element, str) for element in elements):
        return {name: elements}
    for key in ("name", "key"):
        if all(isinstance(element, dict) and element.keys() == {key, "value"} for element in elements):
            values = defaultdict(list)
            for element in elements:
                values[str(element[key])].append(element["value"])
            return flatten_record({key: each if each[1:] else each[0] for key, each in values.items()}, name)
    rows = [_flatten_value(name, element) for element in elements]
    lists: dict[str, Cell] = {}
    for column in dict.fromkeys(itertools.chain.from_iterable(rows)):
        cells = [row.get(column) for row in rows]
        lists[column] = [text for cell in cells for text in (cell if isinstance(cell, list) else [cell])]
    return lists
