"""Read a sheet of an Excel or OpenDocument workbook."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import fastexcel
import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import CHUNK_ROWS, LINE, TableSource, create_source
from kgserve.trainer.importing.sources.headers import MAX_HEADER_ROW, HeaderRule, find_header

# The reader allocates the whole rectangle around a sheet's values, at 32 bytes for each cell.
MAX_EMPTY_CELLS = 30_000_000
XML_BLOCK_BYTES = 4_000_000
# The start tag of a cell that has content.
CELL_PATTERN = re.compile(rb"""<(?:\w+:)?c\s(?:[^>]*?\s)?r=["']([A-Za-z]{1,3})([0-9]{1,10})["'][^>/]*>""")
ERROR_TYPE, TEXT_TYPE = b' t="e"', b' t="str"'  # attributes of a cell


def open_workbook(path: Path, sheet_name: str | None, rule: HeaderRule) -> TableSource:
    """Open the sheet `sheet_name`, or the one whose header has the most known names."""
    try:
        with streams.open_bytes(path) as file:
            content = file.read()
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if _check_sheets(path, archive):
                    content = _convert_errors_to_text(archive)
        workbook = fastexcel.read_excel(content)
        sheets = {
            name: workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in ([sheet_name] if sheet_name in workbook.sheet_names else workbook.sheet_names)
        }
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{path} is not a workbook that can be read. Save it again as .xlsx.") from error
    headers = {
        name: find_header([[cell or "" for cell in row] for row in cells.head(MAX_HEADER_ROW).rows()], rule)
        for name, cells in sheets.items()
        if cells.height
    }
    if not headers:
        return create_source(str(path), [], lambda: iter(()))
    max_count = max(header.known_name_count for header in headers.values())
    name, *tied_names = (name for name, header in headers.items() if header.known_name_count == max_count)
    if tied_names or (sheet_name and len(sheets) > 1):
        raise UserError(f"{path} has the sheets {', '.join(map(repr, sheets))}. Choose with --sheet NAME.")
    header = headers[name]
    rows = sheets[name].with_columns(pl.int_range(1, pl.len() + 1).alias(LINE)).slice(header.data_start)
    # A sheet with no header may be wider below its first rows.
    names = [*header.names, *map(str, range(len(header.names) + 1, sheets[name].width + 1))]
    return create_source(
        str(path),
        names,
        lambda: rows.iter_slices(CHUNK_ROWS),
        line_label=f"sheet {name}, row",
        has_header=header.is_present,
    )


def _check_sheets(path: Path, archive: zipfile.ZipFile) -> bool:
    """Refuse an .xlsx file with a value so far from the others that reading it would exhaust the memory.

    Return whether a cell has a formula error.
    """
    has_errors = False
    for member_name in archive.namelist():
        cell_count, last_row, last_column = 0, 0, b""
        for block in _iter_xml_blocks(archive, member_name):
            if cells := CELL_PATTERN.findall(block):
                has_errors |= ERROR_TYPE in block
                cell_count += len(cells)
                column_names, row_numbers = map(set, zip(*cells, strict=True))
                last_row = max(last_row, *map(int, row_numbers))
                last_column = max(last_column, *map(bytes.upper, column_names), key=_get_column_number)
        if last_row * _get_column_number(last_column) - cell_count > MAX_EMPTY_CELLS:
            raise UserError(
                f"{path}: {Path(member_name).stem} has only {cell_count:,} values, but they extend to "
                f"column {last_column.decode()} and row {last_row}. Delete the stray cells outside the "
                "table (Ctrl+End goes to the last one), or save the sheet as CSV."
            )
    return has_errors


def _convert_errors_to_text(archive: zipfile.ZipFile) -> bytes:
    """Return the workbook with errors such as #REF! as text. The reader would make them empty cells."""
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as converted_archive:
        for member_name in archive.namelist():
            with converted_archive.open(member_name, "w") as member:
                for block in _iter_xml_blocks(archive, member_name):
                    member.write(
                        block.replace(ERROR_TYPE, TEXT_TYPE) if "worksheets/" in member_name else block
                    )
    return output.getvalue()


def _iter_xml_blocks(archive: zipfile.ZipFile, member_name: str) -> Iterator[bytes]:
    """Yield a member's content in blocks that do not end inside a cell's start tag."""
    with archive.open(member_name) as member:
        remainder = b""
        while block := member.read(XML_BLOCK_BYTES):
            block = remainder + block
            end = block.rfind(b">") + 1 or len(block)
            yield block[:end]
            remainder = block[end:]
        yield remainder


def _get_column_number(letters: bytes) -> int:
    """Return 1 for A, and 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
