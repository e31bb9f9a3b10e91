"""Open a file or a table source as a table of interactions, items or triples."""

from pathlib import Path

from kgserve.store.records import Triple
from kgserve.trainer.importing import columns
from kgserve.trainer.importing.events.line_items import expand_line_items
from kgserve.trainer.importing.exports.opening import (
    create_export_table,
    get_format_column_names,
    open_positional_export,
)
from kgserve.trainer.importing.exports.store_lookup import StoreLookup
from kgserve.trainer.importing.items.long_format import pivot_long_format
from kgserve.trainer.importing.mapping import TableKind
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.sources.base import TableSource, replace_with_null
from kgserve.trainer.importing.sources.files import open_file
from kgserve.trainer.importing.sources.headers import HeaderRule
from kgserve.trainer.importing.tables import Table

TableInput = Path | TableSource


def open_table(
    table_input: TableInput, kind: TableKind, options: ImportOptions, store: StoreLookup | None = None
) -> Table:
    """Return a table that has one row for each event, item or triple."""
    source = table_input
    if isinstance(source, Path):
        known_names = columns.get_known_names(columns.ROLES_BY_KIND[kind], options.columns)
        known_names |= get_format_column_names(kind, options)
        headerless_width = len(Triple._fields) if kind == TableKind.TRIPLES else None
        rule = HeaderRule(known_names, options.no_header, headerless_width)
        source = open_positional_export(source, kind, options) or open_file(source, options, rule)
    if options.null:
        source = replace_with_null(source, options.null)
    table = create_export_table(source, kind, options, store or StoreLookup())
    if kind == TableKind.INTERACTIONS:
        return expand_line_items(table)
    return pivot_long_format(table) if kind == TableKind.ITEMS else table
