"""Expand the rows that name several items, such as JSON orders, into one row for each item."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from kgserve.trainer.importing import columns
from kgserve.trainer.importing.cells import lists
from kgserve.trainer.importing.sources.base import SKIP_REASON, TEXT_LIST
from kgserve.trainer.importing.tables import Table

LIST_NAMES = ("items", "itemids", "products", "productids", "lineitems", "skus")
NO_ITEM_REASON = "no item"


def expand_line_items(table: Table) -> Table:
    """Return a table with one row for each element of the item column, or `table` if that holds no lists."""
    schema = table.sample.schema
    item_column, line_roles = _find_item_column(table)
    if item_column is None or not (
        schema[item_column] == TEXT_LIST or lists.has_list_literals(table.get_sample(item_column))
    ):
        return table
    list_name = item_column.rpartition(".")[0]
    aligned_columns = [
        column
        for column in table.columns
        if list_name
        and column != item_column
        and column.startswith(f"{list_name}.")
        and schema[column] == TEXT_LIST
    ]

    def read_frames() -> Iterator[pl.DataFrame]:
        for frame in table.source.read_frames():
            item_ids = frame[item_column]
            item_ids = item_ids if item_ids.dtype == TEXT_LIST else lists.parse_list_literals(item_ids)
            has_items = item_ids.list.len().fill_null(0) > 0
            skip_reason = pl.when(~has_items).then(pl.lit(NO_ITEM_REASON))
            frame = frame.with_columns(
                item_ids.alias(item_column),
                pl.coalesce(*[SKIP_REASON] * (SKIP_REASON in frame.columns), skip_reason).alias(SKIP_REASON),
            ).with_row_index("\0row")
            frame = frame.explode(item_column, empty_as_null=True, keep_nulls=True)
            position = pl.int_range(pl.len()).over("\0row")
            elements = (pl.col(column).list.get(position, null_on_oob=True) for column in aligned_columns)
            yield frame.with_columns(elements).drop("\0row")

    mapping = replace(table.mapping, roles={**line_roles, **table.mapping.roles})
    return Table(replace(table.source, read_frames=read_frames, mapping=mapping), table.options)


def _find_item_column(table: Table) -> tuple[str | None, dict[str, str]]:
    """Return the item column, and the roles that only the keys of a list of objects give."""
    flags, roles = table.options.columns, columns.EVENT_ROLES
    if not table.sample.height:
        return None, {}
    item_names = [*flags.get("item_id", [])] or [name for rank in roles["item_id"] for name in rank.split()]
    declared_column = None if "item_id" in flags else table.mapping.roles.get("item_id")
    if (
        item_columns := [declared_column]
        if declared_column
        else columns.find_matching_columns(table.columns, item_names)
    ):
        return item_columns[0], {}
    if item_columns := columns.find_matching_columns(table.columns, LIST_NAMES):
        return item_columns[0], {"item_id": item_columns[0]}
    list_names = dict.fromkeys(column.rpartition(".")[0] for column in table.columns)
    for list_name in columns.find_matching_columns(list(list_names), LIST_NAMES):
        keys = [
            column.removeprefix(f"{list_name}.")
            for column in table.columns
            if column.startswith(f"{list_name}.")
        ]
        key_roles = {
            "item_id": (*roles["item_id"], "id"),
            "quantity": roles["quantity"],
            "title": roles["title"],
        }
        # Of a SKU and a product id, the first key is used.
        line_roles = {
            role: f"{list_name}.{matches[0]}"
            for role, ranks in key_roles.items()
            if (matches := columns.find_candidates(keys, ranks))
        }
        if "item_id" in line_roles:
            return line_roles["item_id"], line_roles
    return None, {}
