"""Read delimited text, such as CSV and TSV."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import LINE, ROW_ERROR, TableSource, create_source
from kgserve.trainer.importing.sources.headers import MAX_HEADER_ROW, Header, HeaderRule, find_header

SEPARATORS = ("\t", ",", ";", "|", "::", " ")
SAMPLE_CHARACTERS = 100_000
MAX_COLUMNS = 16_384
# Polars and `csv` split at one character, so a longer separator is replaced by this one.
UNIT_SEPARATOR = "\x1f"
UNCLOSED_QUOTE_ERROR = (
    "has a cell that starts with a quote and does not end with one "
    '(the file may be truncated; a quote inside a cell is written "")'
)

csv.field_size_limit(streams.MAX_LINE_CHARACTERS)


@dataclass(frozen=True)
class TextLayout:
    header: Sequence[str]
    separator: str
    skipped_line_count: int  # the header and what is above it
    has_quoting: bool = True
    has_header: bool = True


def open_delimited(path: Path, encoding: str | None, rule: HeaderRule) -> TableSource:
    return open_with_layout(path, encoding, _detect_layout(path, encoding, rule))


def _detect_layout(path: Path, encoding: str | None, rule: HeaderRule) -> TextLayout:
    """Choose the separator that gives the most known column names, and then the most regular rows.

    `csv.Sniffer` cannot do this, since it expects the table to start on the first line.
    """
    with streams.open_text(path, encoding) as file:
        sample = file.read(SAMPLE_CHARACTERS) + streams.read_line(file, path)
    candidates = []
    for separator in SEPARATORS:
        delimiter = _get_delimiter(separator)
        lines = itertools.islice(io.StringIO(sample.replace(separator, delimiter)), MAX_HEADER_ROW)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows, line_counts = [], [0]
        with suppress(csv.Error):
            for row in reader:
                rows.append(row[: MAX_COLUMNS + 1])
                line_counts.append(reader.line_num)
        header = find_header(rows, rule)
        regularity = _measure_regularity(rows, header)
        is_space = separator == " "
        # Spaces also occur inside cells, so they separate only a table whose every row they split evenly.
        if is_space and (regularity < 1 or header.known_name_count == 1):
            continue
        is_usual_width = len(header.names) == rule.headerless_width
        score = header.known_name_count, regularity > 0.5, not is_space, is_usual_width, regularity
        layout = TextLayout(
            header.names, separator, line_counts[header.data_start], separator != "::", header.is_present
        )
        candidates.append((score, layout))
    layout = max(candidates, key=lambda candidate: candidate[0])[1]
    if len(layout.header) > MAX_COLUMNS:
        raise UserError(f"{path} has more than {MAX_COLUMNS:,} columns. Write one row on each line.")
    return layout


def _measure_regularity(rows: Sequence[Sequence[str]], header: Header) -> float:
    """Return the fraction of the rows that have as many cells as `header`, or 0 for a single column."""
    width = len(header.names)
    is_regular = [len(row) >= width and not any(row[width:]) for row in rows[header.data_start :] if any(row)]
    return statistics.fmean(is_regular or [True]) if width > 1 else 0


def _get_delimiter(separator: str) -> str:
    return separator if len(separator) == 1 else UNIT_SEPARATOR


def open_with_layout(path: Path, encoding: str | None, layout: TextLayout) -> TableSource:
    delimiter = _get_delimiter(layout.separator)
    # A separator at the end of the header adds no column.
    column_count = max((number for number, name in enumerate(layout.header, 1) if name.strip()), default=0)

    def read_frames() -> Iterator[pl.DataFrame]:
        with streams.open_text(path, encoding) as file:
            later_lines = streams.iter_lines(file, path)
            line_count = sum(1 for _ in itertools.islice(later_lines, layout.skipped_line_count))
            while block := streams.read_block(file, path).replace(layout.separator, delimiter):
                frame = _parse_regular_block(block, layout, column_count)
                if frame is None:
                    parser = _RecordParser(block, streams.iter_lines(file, path), layout, column_count)
                    frame, block_line_count = parser.parse_block()
                else:
                    block_line_count = frame.height
                yield frame.with_columns(pl.col(LINE) + line_count)
                line_count += block_line_count

    return create_source(
        str(path),
        layout.header[:column_count],
        read_frames,
        separator=layout.separator,
        has_header=layout.has_header,
    )


def _parse_regular_block(block: str, layout: TextLayout, column_count: int) -> pl.DataFrame | None:
    """Parse `block` with Polars if each line is one well-formed row. Otherwise return None."""
    delimiter = _get_delimiter(layout.separator)
    is_quoted = layout.has_quoting and '"' in block
    last_line = block[block.rfind("\n") + 1 :]
    if (
        column_count != len(layout.header)
        or (last_line and (is_quoted or last_line.count(delimiter) + 1 < column_count))
        or (delimiter == " " and re.search("(?m)  |^ ", block))
    ):
        return None
    if is_quoted:
        escaped = f"\\x{ord(delimiter):02x}"
        cell = f'(?:"(?:[^"\\n]|"")*"|[^"\\n{escaped}]*)'
        if not pl.Series([block]).str.contains(f"\\A(?:{cell}(?:{escaped}{cell})*\\n)*\\z").item():
            return None
    try:
        frame = pl.read_csv(
            # Polars would decompress data that starts with certain bytes, so an empty line goes first.
            b"\n" + block.encode(),
            has_header=False,
            separator=delimiter,
            quote_char='"' if is_quoted else None,
            schema={str(index): pl.String for index in range(column_count)},
            missing_columns="insert",
        )
    except (pl.exceptions.ComputeError, pl.exceptions.SchemaError):  # a row has too many cells
        return None
    return frame.slice(1).with_columns(pl.int_range(1, pl.len() + 1).alias(LINE))


class _RecordParser:
    """Parses a block with multi-line cells, stray quotes or bad rows, and finds each row's line."""

    def __init__(self, block: str, later_lines: Iterator[str], layout: TextLayout, column_count: int) -> None:
        self._lines = io.StringIO(block).readlines()
        self._later_lines = later_lines  # the last record of the block may continue in these
        self._layout = layout
        self._column_count = column_count
        self._delimiter = _get_delimiter(layout.separator)
        escaped = re.escape(self._delimiter)
        self._cell_pattern = re.compile(f'(?:^|{escaped})(?: *"(.*?)" *(?={escaped}|$)|([^{escaped}]*))')

    def parse_block(self) -> tuple[pl.DataFrame, int]:
        """Return the rows, and the number of lines that they occupy."""
        column_count, rows, line_numbers, errors = self._column_count, [], [], []
        index, records = 0, self._iter_records(0)
        while index < len(self._lines):
            row, end = next(records)
            error = None
            if row is None or len(row) != column_count or end != index + 1:
                repaired_row, repaired_end = self._repair_record(index, row, end)
                if row is None or repaired_end != end:
                    records = self._iter_records(repaired_end)
                row, end = repaired_row, repaired_end
                error = self._describe_error(row, self._lines[end - 1])
                row = [*(row or ()), *[""] * column_count][:column_count]
            rows.append(row)
            line_numbers.append(index + 1)
            errors.append(error)
            index = end
        cells = [
            pl.Series(str(index), cells, pl.String) for index, cells in enumerate(zip(*rows, strict=True))
        ]
        frame = pl.DataFrame([*cells, pl.Series(LINE, line_numbers), pl.Series(ROW_ERROR, errors, pl.String)])
        return frame, len(self._lines)

    def _iter_lines(self, start: int) -> Iterator[str]:
        for index in itertools.count(start):
            if index == len(self._lines):
                if not (line := next(self._later_lines, "")):
                    return
                self._lines.append(line)
            yield self._lines[index]

    def _iter_records(
        self, start: int, *, has_backslash_escapes: bool = False
    ) -> Iterator[tuple[list[str] | None, int]]:
        """Yield each row from line index `start`, with the index after it. A row of None ends the records."""
        lines = self._iter_lines(start)
        if has_backslash_escapes:
            lines = (re.sub(r'\\(["\\])', lambda match: match[1].replace('"', '""'), line) for line in lines)
        reader = csv.reader(
            lines,
            delimiter=self._delimiter,
            quoting=csv.QUOTE_MINIMAL if self._layout.has_quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for row in reader:
                yield row, start + reader.line_num
        except csv.Error:
            yield None, start + reader.line_num

    def _repair_record(self, start: int, row: list[str] | None, end: int) -> tuple[list[str] | None, int]:
        """Reparse a record that may break RFC 4180. Another reading must have the header's width."""
        column_count, line = self._column_count, self._lines[start]
        # TSV is often written with no quoting, so a quote may start one row's cell and end another's.
        has_stray_quote = self._delimiter == "\t" and all(
            line.count("\t") + 1 == column_count > 1 and line.endswith("\n")
            for line in self._lines[start : end if row else start + 1]
        )
        is_well_formed = row is not None and not (has_stray_quote and end > start + 1)
        if is_well_formed and (len(row or ()) == column_count or '\\"' not in line):
            return row, end
        if any('\\"' in line for line in self._lines[start:end]):
            escaped_row, escaped_end = next(self._iter_records(start, has_backslash_escapes=True))
            if escaped_row is not None and len(escaped_row) == column_count:
                return escaped_row, escaped_end
        # A quote closes a cell only directly before a separator. All other quotes are text.
        cells = self._cell_pattern.findall(line.rstrip("\n"))
        is_unclosed = any(text.lstrip().startswith('"') and text.count('"') == 1 for _, text in cells)
        if len(cells) == column_count and (has_stray_quote or not is_unclosed):
            return [quoted.replace('""', '"') or text for quoted, text in cells], start + 1
        if has_stray_quote:
            return line.split("\t"), start + 1
        return (None, start + 1) if row is None else (row, end)

    def _describe_error(self, row: list[str] | None, last_line: str) -> str | None:
        if row is None:
            return UNCLOSED_QUOTE_ERROR
        if any(cell.strip() for cell in row[self._column_count :]):
            return f"has too many cells; a cell that holds {self._layout.separator!r} needs quotes"
        if len(row) < self._column_count and not last_line.endswith("\n") and any(map(str.strip, row)):
            return (
                f"has {len(row)} of {self._column_count} cells and no line end, "
                "so the file is probably truncated"
            )
        return None
