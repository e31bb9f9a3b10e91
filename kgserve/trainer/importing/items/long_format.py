"""Pivot an items table that has a row for each item and property."""

from dataclasses import replace

import polars as pl

from kgserve.store.errors import UserError
from kgserve.trainer.importing import columns
from kgserve.trainer.importing.cells.timestamps import TimestampParser
from kgserve.trainer.importing.sources.base import LINE, TEXT_LIST, create_source
from kgserve.trainer.importing.tables import Table

NAME_COLUMNS = (
    "property",
    "propertyname",
    "attribute",
    "attributename",
    "key",
    "metakey",
    "field",
    "feature",
)
VALUE_COLUMNS = ("value", "propertyvalue", "attributevalue", "metavalue")
MAX_CELLS = 50_000_000  # items times properties
MAX_PROPERTIES = 500


def pivot_long_format(table: Table) -> Table:
    """Return a table with a column for each property if `table` is in long format, and else `table`.

    With a time column, each property has its latest value. Without one, it has all its values.
    """
    name_columns = columns.find_matching_columns(table.columns, NAME_COLUMNS)
    value_columns = columns.find_matching_columns(table.columns, VALUE_COLUMNS)
    if len(name_columns) != 1 or len(value_columns) != 1 or table.mapping.format_name:
        return table
    roles = table.detect_roles({role: columns.EVENT_ROLES[role] for role in ("timestamp",)})
    roles |= table.detect_roles({"item_id": columns.ITEM_ROLES["item_id"]})
    if "item_id" not in roles or len(table.columns) - len(roles) > 2:
        return table
    (name_column,), (value_column,) = name_columns, value_columns
    rows = table.read_all()
    cells = pl.DataFrame(
        {
            "item_id": rows.read_ids(roles["item_id"], required=True),
            "name": rows.read_names(name_column),
            "value": rows.get_text(value_column),
            "line": rows.frame[LINE],
        }
    )
    if "timestamp" in roles:
        cells = cells.with_columns(time=TimestampParser(table, roles["timestamp"]).parse_chunk(rows))
    cells = rows.drop_excluded(cells)
    if "timestamp" in roles:
        cells = cells.filter(pl.col("time").eq_missing(pl.col("time").max().over("item_id", "name")))
    items = cells.group_by("item_id", maintain_order=True).agg(pl.col("line").min())
    property_count = cells["name"].n_unique()
    if property_count > MAX_PROPERTIES or property_count * items.height > MAX_CELLS:
        raise UserError(
            f"{table.name} has a row for each item and property, and its {property_count:,} properties are "
            "too many for an items table. Import it with --triples in place of --items, and "
            f"--column 'relation={name_column}' --column 'tail={value_column}'."
        )
    header, item_columns = [roles["item_id"]], [items["item_id"].alias("0")]
    for (name,), values in cells.group_by("name", maintain_order=True):
        values = values.group_by("item_id").agg(pl.col("value").unique(maintain_order=True))
        column = items.join(values, on="item_id", how="left", maintain_order="left")["value"].cast(TEXT_LIST)
        header.append(str(name))
        item_columns.append(
            (column if (column.list.len() > 1).any() else column.list.first()).alias(str(len(header)))
        )
    frame = pl.DataFrame([*item_columns, items["line"].alias(LINE)])
    source = create_source(table.name, header, lambda: iter([frame]), line_label="the item at line")
    note = f"Each value of {name_column} is read as a column, filled from {value_column}."
    mapping = replace(table.mapping, roles={"item_id": roles["item_id"]}, is_sparse=True, notes=(note,))
    pivoted_table = Table(replace(source, mapping=mapping), table.options)
    pivoted_table.report.rows = table.report.rows - items.height  # the items are counted as they are read
    pivoted_table.report.left_out, pivoted_table.report.warnings = (
        table.report.left_out,
        table.report.warnings,
    )
    return pivoted_table
