"""Find the header among the first rows of a text file or a sheet."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kgserve.trainer.importing.columns import normalize_name

MAX_HEADER_ROW = 50
# A number, a date or a time of day.
NUMERIC_CELL = re.compile(r"[-+]?\d[\d\s.,:/+TZ-]*(?:[AP]M|UTC)?")

Row = Sequence[str]


@dataclass(frozen=True)
class HeaderRule:
    known_names: Collection[str]  # normalized; the header is the row that has most of them
    no_header: bool = False  # the user says that the first row is data
    headerless_width: int | None = None  # with this many columns, a table usually has no header


class Header(NamedTuple):
    names: list[str]  # "1", "2", ... if the table has no header
    data_start: int  # the index of the first row of data
    known_name_count: int
    is_present: bool


def find_header(rows: Sequence[Row], rule: HeaderRule) -> Header:
    """Find the header in `rows`, the first of a table. Titles and empty rows may precede it."""
    rows = [[cell.strip() for cell in row] for row in rows]
    cell_counts = [sum(map(bool, row)) for row in rows]
    if not any(cell_counts):
        return Header([], 0, 0, is_present=True)
    known_counts = [_count_known_names(row, rule) for row in rows]
    index = max(range(len(rows)), key=lambda index: (known_counts[index], cell_counts[index]))
    first_index = next(index for index, count in enumerate(cell_counts) if count)
    # One known name can be a value, such as the event type "order", or a word in a file that is no table.
    if known_counts[index] == 1 and (
        cell_counts[index] == rule.headerless_width
        or (cell_counts[index] != 2 and max(cell_counts[:index], default=0) >= cell_counts[index])
    ):
        known_counts[index] = 0
    if known_counts[index] and not rule.no_header:
        return Header(list(rows[index]), index + 1, known_counts[index], is_present=True)

    width = max(number for row in rows for number, cell in enumerate(row, 1) if cell)
    if not rule.no_header:
        # Skip the titles: rows that are much narrower than the table.
        min_cell_count = min(max(cell_counts), max(2, max(cell_counts) // 2 + 1))
        first_index = next(index for index, count in enumerate(cell_counts) if count >= min_cell_count)
        if _is_unknown_header(rows[first_index], rows[first_index + 1 :], rule):
            return Header(list(rows[first_index]), first_index + 1, 0, is_present=True)
        if any(NUMERIC_CELL.fullmatch(cell) for row in rows[:first_index] for cell in row[:1]):
            first_index = 0  # those are rows of data with empty cells
    return Header([str(number) for number in range(1, width + 1)], first_index, 0, is_present=False)


def _count_known_names(row: Row, rule: HeaderRule) -> int:
    return len({normalize_name(cell) for cell in row if not cell.isdigit()}.intersection(rule.known_names))


def _is_unknown_header(row: Row, later_rows: Sequence[Row], rule: HeaderRule) -> bool:
    """Return whether `row`, which has no known name, is a header."""
    names = [cell for cell in row if cell]
    if names == [str(number) for number in range(len(names))] and len(names) != rule.headerless_width:
        return True  # the default column names of pandas
    if any(NUMERIC_CELL.fullmatch(cell) for cell in names):
        return False
    if len(names) != rule.headerless_width:
        return True
    # It must differ from the rows below: no value in common, and no digit where they all have one.
    later_rows = [later_row for later_row in later_rows if len(later_row) == len(row) and any(later_row)]
    columns = list(zip(*later_rows, strict=True))
    return (
        len(later_rows) > 1
        and not any(re.search(r"\d", name) for name in names)
        and not any(name in column for column in columns for name in names)
        and any(all(re.search(r"\d", cell) for cell in column) for column in columns)
    )
