"""Choose and apply the export format of a file or a table source."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kgserve.store.errors import UserError
from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.exports.engine import apply_format
from kgserve.trainer.importing.exports.export_frame import ImportContext
from kgserve.trainer.importing.exports.registry import FORMATS, choose_format, list_formats
from kgserve.trainer.importing.exports.store_lookup import StoreLookup
from kgserve.trainer.importing.mapping import TableKind
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.report import FileReport
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.base import TableSource
from kgserve.trainer.importing.sources.delimited import TextLayout, open_with_layout
from kgserve.trainer.importing.tables import Table


def get_format_column_names(kind: TableKind, options: ImportOptions) -> set[str]:
    """Return the normalized names of the formats' role columns, by which a header row is also known."""
    formats = list_formats(kind, options.format_name)
    return {
        normalize_name(name) for export_format in formats for name in export_format.roles.values() if name
    }


def open_positional_export(path: Path, kind: TableKind, options: ImportOptions) -> TableSource | None:
    """Open `path` if its first line is that of a format whose files have no header."""
    formats = [
        export_format
        for export_format in list_formats(kind, options.format_name)
        if export_format.first_line_pattern
    ]
    if not formats or options.no_header or streams.get_extension(path) not in (".tsv", ".txt"):
        return None
    with streams.open_text(path, options.encoding) as file:
        first_line = next(filter(str.strip, streams.iter_lines(file, path)), "").rstrip("\n")
    for export_format in formats:
        if re.fullmatch(export_format.first_line_pattern or "", first_line):
            layout = TextLayout(export_format.positional_columns, "\t", 0, has_quoting=False)
            return open_with_layout(path, options.encoding, layout)
    return None


def create_export_table(
    source: TableSource, kind: TableKind, options: ImportOptions, store: StoreLookup
) -> Table:
    """Return the table of `source`, transformed by its export format if it has one."""
    is_eligible = source.columns and source.has_header and not source.mapping.roles
    export_format = choose_format(kind, source.columns, options.format_name) if is_eligible else None
    if export_format is None:
        return Table(source, options)
    options = replace(options, dates=options.dates or export_format.date_order)
    return Table(apply_format(export_format, ImportContext(source, options, store)), options)


def report_format_inputs(table: Table) -> None:
    """Correct the report for the columns that only the export format has read."""
    for column in table.mapping.input_columns:
        if table.report.columns.get(column, "").startswith("not used"):
            table.report.columns[column] = "applied by the format's rules"


def check_requested_format(format_name: str | None, reports: Sequence[FileReport]) -> None:
    """Raise UserError if --format names a format that no table of the import can have."""
    formats = [export_format for export_format in FORMATS if export_format.name == format_name]
    if formats and not any(
        report.format_name == export_format.title for report in reports for export_format in formats
    ):
        flags = " or ".join(dict.fromkeys(f"--{export_format.kind}" for export_format in formats))
        raise UserError(f"--format {format_name} fits none of the tables. It reads its exports from {flags}.")
