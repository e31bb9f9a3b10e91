"""The typed rows of an items table, and their conversion to the store's item changes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from kgserve.store.records import ItemFields


@dataclass
class ItemBatch:
    """Columns of equal length. An item may have several rows."""

    item_ids: pl.Series
    fields: dict[str, pl.Series] = field(default_factory=dict)  # by key of ItemFields
    attributes: dict[str, pl.Series] = field(default_factory=dict)  # relation -> lists of entities
    properties: dict[str, pl.Series] = field(default_factory=dict)  # name -> numbers, or lists of text

    def filter_rows(self, keep_mask: pl.Series) -> "ItemBatch":
        groups = self.fields, self.attributes, self.properties
        return ItemBatch(
            self.item_ids.filter(keep_mask),
            *({name: column.filter(keep_mask) for name, column in group.items()} for group in groups),
        )

    def build_changes(self, *, is_sparse: bool = False) -> dict[str, ItemFields]:
        """Combine each item's rows: lists are united, and of other values the last one holds.

        An empty cell removes the stored value, unless it is boolean or `is_sparse`.
        """
        changes: defaultdict[str, Any] = defaultdict(lambda: {"attributes": {}, "properties": {}})
        row_changes = [changes[item_id] for item_id in self.item_ids]

        def iter_cells(column: pl.Series) -> Iterator[tuple[Any, Any]]:
            cells = zip(row_changes, column.to_list(), strict=True)
            if is_sparse or column.dtype == pl.Boolean:
                return ((change, value) for change, value in cells if value is not None)
            return cells

        for name, column in self.fields.items():
            for change, value in iter_cells(column):
                if value is not None or name not in change:
                    change[name] = value
        for relation, column in self.attributes.items():
            for change, entities in iter_cells(column):
                previous = change["attributes"].get(relation)
                change["attributes"][relation] = _merge_lists(previous, entities) if previous else entities
        for name, column in self.properties.items():
            for change, value in iter_cells(column):
                previous = change["properties"].get(name)
                if previous is not None and isinstance(value, list):
                    value = _merge_lists([previous] if isinstance(previous, str) else previous, value)
                if value is not None or previous is None:
                    change["properties"][name] = _convert_property(value)
        return changes


def _merge_lists(previous_values: Any, new_values: Any) -> list[str]:
    return sorted({*(previous_values or ()), *(new_values or ())})


def _convert_property(value: float | list[str] | None) -> Any:
    if isinstance(value, list):
        return value[0] if len(value) == 1 else value or None
    return int(value) if value is not None and value.is_integer() and abs(value) < 2**53 else value


def merge_changes(previous_values: ItemFields, new_values: ItemFields) -> ItemFields:
    """Combine one item's changes from two files as if they were rows of one file."""
    attributes = {**previous_values["attributes"], **new_values["attributes"]}
    for relation in previous_values["attributes"].keys() & new_values["attributes"].keys():
        attributes[relation] = _merge_lists(previous_values["attributes"][relation], attributes[relation])
    properties = _merge_non_null(previous_values["properties"], new_values["properties"])
    merged: Any = _merge_non_null(previous_values, new_values) | {
        "attributes": attributes,
        "properties": properties,
    }
    return merged  # type: ignore[no-any-return]


def _merge_non_null(previous_values: Mapping[str, Any], new_values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **new_values,
        **previous_values,
        **{name: value for name, value in new_values.items() if value is not None},
    }
