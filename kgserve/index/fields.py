"""The fields and properties that a list returns with each item."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from math import isnan
from typing import Any

from kgserve.index.eligibility.catalogue import TIME_FIELDS, Catalogue

FIELD_NAMES = ("title", "description", "url", "image", "group", *TIME_FIELDS)


def convert_to_datetime(seconds: float) -> datetime:
    """Unlike `datetime.fromtimestamp`, this takes any year on any platform."""
    return datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)


def get_item_fields(catalogue: Catalogue, key: int, names: Sequence[str]) -> dict[str, Any]:
    """Return the first of each name's field, property or relation, of the item or else of its parent."""
    values = _get_own_fields(catalogue, key, names)
    if None in values.values() and (parent := catalogue.find_parent(key)):
        values |= _get_own_fields(catalogue, parent, [name for name in names if values[name] is None])
    return values


def _get_own_fields(catalogue: Catalogue, key: int, names: Sequence[str]) -> dict[str, Any]:
    fields, properties = catalogue.decode_fields(key)
    fields |= {"title": catalogue.titles[key], "description": catalogue.descriptions[key]}
    values = {}
    for name in names:
        value = fields.get(name)
        if name in TIME_FIELDS and not isnan(seconds := catalogue.times[name][key]):
            value = convert_to_datetime(seconds).isoformat().replace("+00:00", "Z")
        if value is None:
            value = properties.get(name)
        if value is None and name in catalogue.links.relations:
            links = catalogue.links.get_names(catalogue.links.get_codes(key))
            value = [entity for relation, entity in links if relation == name] or None
        values[name] = value
    return values
