"""Pure functions that compute an item's next state: field changes, numeric bands and variant groups."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from kgserve.store.records import Item, ItemFields

BandEdges = Mapping[str, Sequence[float]]  # property name -> ascending edges
T = TypeVar("T")


def apply_change(item: Item, fields: ItemFields) -> Item:
    """Return a copy of `item` with `fields` applied, and with the catalogue as its source."""
    values: dict[str, Any] = {"source": "catalogue", "uncatalogued": False, **fields}
    if "attributes" in fields:
        distinct_entities = {
            relation: list(dict.fromkeys(entities or ())) or None
            for relation, entities in fields["attributes"].items()
        }
        values["attributes"] = _merge_values(item.attributes, distinct_entities)
    if "properties" in fields:
        values["properties"] = _merge_values(item.properties, fields["properties"])
    return replace(item, **values)


def _merge_values(stored: Mapping[str, T], changes: Mapping[str, T | None]) -> dict[str, T]:
    return {name: value for name, value in {**stored, **changes}.items() if value is not None}


def get_number(properties: Mapping[str, Any], name: str) -> float | None:
    """Return the property `name` if it is a number, and not a boolean, text or list."""
    value = properties.get(name)
    return value if type(value) in (int, float) else None


def format_band(name: str, edges: Sequence[float], value: float) -> str:
    """Return the entity of `value`'s band. It includes `name`, so that two properties share no entity."""
    index = bisect_right(edges, value)
    if index == 0:
        return f"{name} under {edges[0]:.10g}"
    if index == len(edges):
        return f"{name} {edges[-1]:.10g} and over"
    return f"{name} {edges[index - 1]:.10g} to {edges[index]:.10g}"


def update_bands(item: Item, stored_item: Item | None, band_edges: BandEdges) -> None:
    """Derive the attribute NAME_band from each numeric property NAME that has edges, in place."""
    bands: dict[str, list[str] | None] = {}
    for name, edges in band_edges.items():
        if (value := get_number(item.properties, name)) is not None:
            bands[f"{name}_band"] = [format_band(name, edges, value)]
        elif stored_item and get_number(stored_item.properties, name) is not None:
            bands[f"{name}_band"] = None
    if bands:
        item.attributes = _merge_values(item.attributes, bands)


def link_variants(items: Mapping[str, Item]) -> None:
    """Join each parent to its variants' group, and pass its title and status to them, in place.

    A parent is the item whose id is another item's `group`, unless it is in a different group itself.
    `items` must contain the parent of each of its variants.
    """
    for item in items.values():
        parent = items.get(item.group or "")
        if parent is None or parent is item or parent.deleted or parent.group not in (None, item.group):
            item.parent_unpublished = False
            continue
        parent.group = item.group
        item.parent_unpublished = parent.unpublished
        if item.title is None:
            item.title = parent.title
