"""Filters such as `genre:Drama`, `-genre:Horror` and `price:..20`, and the items that match them.

A variant without a value for a name has that of its parent, so that filters on both hold together.
"""

import math
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Mask
from kgserve.index.eligibility.catalogue import TIME_FIELDS, Catalogue
from kgserve.index.eligibility.links import encode_link
from kgserve.index.eligibility.values import (
    NUMBER_PATTERN,
    Interval,
    normalize_value,
    parse_date,
    parse_interval,
)

MAX_LISTED_NAMES = 30
COORDINATE_NAMES = ("latitude", "longitude")
EARTH_RADIUS_KILOMETRES = 6_371.0


class FilterError(ValueError):
    """A filter or another rule is malformed, or has a name that the catalogue lacks."""


class ValueFilter(NamedTuple):
    name: str
    value: str  # normalised
    negated: bool
    interval: Interval | None
    clause: str = ""  # filters with one name and one clause are combined with OR, and all others with AND


class RadiusFilter(NamedTuple):
    latitude: float
    longitude: float
    kilometres: float


Filter = ValueFilter | RadiusFilter


def parse_filters(
    texts: Iterable[str], catalogue: Catalogue, now: float, clause: str = ""
) -> frozenset[Filter]:
    """Filters that are added with another `clause` can only narrow the result of these."""
    return frozenset(parse_filter(text, catalogue, now, clause) for text in texts)


def parse_filter(text: str, catalogue: Catalogue, now: float, clause: str = "") -> ValueFilter:
    # Names and values may both contain colons, as URIs do, so the name is the longest known prefix.
    for colon in reversed([match.start() for match in re.finditer(":", text)]):
        for name in text[:colon], text[:colon].removeprefix("-"):
            if catalogue.has_name(name) or name in TIME_FIELDS:
                value = normalize_value(text[colon + 1 :])
                interval = parse_interval(value, now)
                if not interval and not catalogue.has_name(name):
                    raise FilterError(f"{text!r} needs a date or a range, such as 2030-01-31.. or -7d..")
                return ValueFilter(name, value, len(name) < colon, interval, clause)
    raise build_unknown_name_error(text, catalogue)


def parse_radius(text: str, catalogue: Catalogue) -> RadiusFilter:
    parts = [part.strip() for part in text.split(",")]
    if len(parts) != len(RadiusFilter._fields) or not all(map(NUMBER_PATTERN.fullmatch, parts)):
        raise FilterError(f"{text!r} must be a latitude, a longitude and kilometres, such as 52.52,13.40,10")
    radius = RadiusFilter(*map(float, parts))
    if abs(radius.latitude) > 90 or abs(radius.longitude) > 180 or radius.kilometres <= 0:
        raise FilterError(
            f"{text!r} needs a latitude within ±90, a longitude within ±180 and a radius above 0"
        )
    if not catalogue.properties.names.issuperset(COORDINATE_NAMES):
        raise FilterError("needs the numeric properties latitude and longitude, which the catalogue lacks")
    return radius


def build_unknown_name_error(text: str, catalogue: Catalogue) -> FilterError:
    names = sorted({*catalogue.links.relations, *catalogue.properties.names})
    listing = ", ".join(names[:MAX_LISTED_NAMES]) + (", ..." if len(names) > MAX_LISTED_NAMES else "")
    return FilterError(
        f"{text!r} names no relation or property of the catalogue, which has {listing or 'none'}"
    )


def get_filter_revision(filters: Collection[Filter], catalogue: Catalogue, now: float) -> tuple[int, float]:
    """Return a value that changes whenever a list with `filters` may change. It is equal on all workers."""
    names = catalogue.properties.names
    uses_properties = any(isinstance(part, RadiusFilter) or part.name in names for part in filters)
    return catalogue.revision if uses_properties else catalogue.digest, catalogue.get_next_change_time(now)


def match_filters(filters: Iterable[Filter], catalogue: Catalogue, now: float) -> Mask:
    """Mark the items that are available at `now` and pass `filters`."""
    item_mask = catalogue.is_available & catalogue.mark_published(now)
    matches_by_clause: dict[tuple[str, str], Mask] = {}
    for part in filters:
        if isinstance(part, RadiusFilter):
            item_mask &= _match_radius(part, catalogue)
        elif part.negated:
            item_mask &= match_filter(part, catalogue)
        else:
            key = part.name, part.clause
            matches_by_clause[key] = matches_by_clause.get(key, False) | match_filter(part, catalogue)
    for matches in matches_by_clause.values():
        item_mask &= matches
    return item_mask


def match_filter(value_filter: ValueFilter, catalogue: Catalogue) -> Mask:
    """Mark the items that pass `value_filter`, whether they are available or not."""
    matches = _match_own_values(value_filter, catalogue)
    variants, parents = catalogue.get_variant_parents()
    if len(variants):
        has_value = np.zeros(catalogue.capacity, np.bool_)
        has_value[catalogue.list_values(value_filter.name)[0]] = True
        if value_filter.name in TIME_FIELDS:
            has_value |= ~np.isnan(catalogue.times[value_filter.name])
        matches[variants] |= matches[parents] & ~has_value[variants]
        if value_filter.negated:
            # Such a parent would show a product whose variants may all be excluded.
            matches[parents[matches[variants] & ~has_value[parents]]] = True
    return ~matches if value_filter.negated else matches


def _match_own_values(value_filter: ValueFilter, catalogue: Catalogue) -> Mask:
    name, value, _, interval, _ = value_filter
    links, properties = catalogue.links, catalogue.properties
    matches = np.zeros(catalogue.capacity, np.bool_)
    if name in properties.names:
        matches[properties.match_text(name, value)] = True
        if interval:
            matches[properties.match_interval(name, interval)] = True
    if interval and name in TIME_FIELDS:
        matches |= (catalogue.times[name] >= interval.low) & (catalogue.times[name] <= interval.high)
    if name in links.relations:
        relation = links.relations[name]
        codes = [encode_link(relation, entity) for entity in links.find_entities(value)]
        if interval and (interval.is_time or ".." in value) and name not in properties.names:
            codes += [
                code
                for entity, code in links.list_entities(relation)
                if interval.low <= _parse_entity(entity, interval) <= interval.high
            ]
        matches |= links.match_items(codes, catalogue.capacity)
    return matches


def _parse_entity(entity: str, interval: Interval) -> float:
    if interval.is_time:
        return parse_date(entity)
    return float(entity) if NUMBER_PATTERN.fullmatch(entity) else math.nan


def _match_radius(radius: RadiusFilter, catalogue: Catalogue) -> Mask:
    """Compare great-circle distances by the haversine formula. An item without coordinates never matches."""
    latitudes, longitudes = (np.radians(_get_numbers(name, catalogue)) for name in COORDINATE_NAMES)
    latitude, longitude = math.radians(radius.latitude), math.radians(radius.longitude)
    haversines = np.sin((latitudes - latitude) / 2) ** 2
    haversines += math.cos(latitude) * np.cos(latitudes) * np.sin((longitudes - longitude) / 2) ** 2
    return np.asarray(
        2 * EARTH_RADIUS_KILOMETRES * np.arcsin(np.sqrt(haversines.clip(0, 1))) <= radius.kilometres
    )


def _get_numbers(name: str, catalogue: Catalogue) -> NDArray[np.float64]:
    numbers, (variants, parents) = np.full(catalogue.capacity, np.nan), catalogue.get_variant_parents()
    items, values = catalogue.properties.list_numbers(name)
    numbers[items] = values
    numbers[variants] = np.where(np.isnan(numbers[variants]), numbers[parents], numbers[variants])
    return numbers
