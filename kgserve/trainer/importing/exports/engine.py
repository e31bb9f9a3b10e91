"""Apply an export format to a table source."""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from kgserve.trainer.importing.columns import normalize_name
from kgserve.trainer.importing.exports.declaration import ExportFormat
from kgserve.trainer.importing.exports.export_frame import ExportFrame, ImportContext
from kgserve.trainer.importing.mapping import ColumnMapping, TableKind, Treatment
from kgserve.trainer.importing.sources.base import TableSource


def apply_format(export_format: ExportFormat, context: ImportContext) -> TableSource:
    """Return a source with the transformed rows of `context.source`, and with the format's column mapping."""
    source = context.source

    def transform_rows(rows: pl.DataFrame) -> ExportFrame:
        frame = ExportFrame(rows, export_format.kind, export_format.aliases, export_format.defaults, context)
        for step in export_format.steps:
            step.apply(frame)
        frame.rows = frame.rows.cast({pl.Boolean: pl.String})
        return frame

    def read_all_rows() -> pl.DataFrame:
        return pl.concat(source.read_frames(), how="diagonal_relaxed", rechunk=True)

    first_rows = next(source.read_frames(), None)
    if first_rows is None:
        return source
    # The columns of an items table can depend on all its rows. Those of any other depend only on its header.
    is_items = export_format.kind == TableKind.ITEMS
    sample = transform_rows(read_all_rows() if is_items else first_rows.clear())

    def read_frames() -> Iterator[pl.DataFrame]:
        if is_items:
            yield sample.build_output()
        else:
            chunks = [read_all_rows()] if export_format.reads_whole_table else source.read_frames()
            yield from (transform_rows(rows).build_output() for rows in chunks)

    mapping = _build_mapping(export_format, sample)
    return replace(source, columns=sample.columns, read_frames=read_frames, mapping=mapping)


def _build_mapping(export_format: ExportFormat, frame: ExportFrame) -> ColumnMapping:
    """Resolve the declared names to the columns of `frame`. A role whose column is missing is inferred."""
    roles: dict[str, str | None] = {}
    for role, name in {**export_format.roles, **frame.roles}.items():
        if name is None or frame.find_column(name):
            roles[role] = name and frame.find_column(name)
    treatments = {
        column: treatment
        for name, treatment in {**export_format.treatments, **frame.treatments}.items()
        if (column := frame.find_column(name)) and column not in roles.values()
    }
    unmapped_columns = [column for column in frame.columns if column not in (*treatments, *roles.values())]
    input_columns = [column for column in unmapped_columns if column in frame.input_columns]
    pattern = export_format.ignored_pattern
    ignored_columns = [
        column for column in unmapped_columns if pattern and re.fullmatch(pattern, normalize_name(column))
    ]
    return ColumnMapping(
        format_name=export_format.title,
        roles=roles,
        treatments=treatments | dict.fromkeys([*ignored_columns, *input_columns], Treatment.IGNORE),
        event_types=export_format.event_types,
        default_event_type=export_format.default_event_type,
        input_columns=tuple(input_columns),
    )
