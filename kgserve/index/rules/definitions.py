"""The rules of a ranking request, and their syntax."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.eligibility.filters import FilterError, ValueFilter, build_unknown_name_error, parse_filter
from kgserve.index.eligibility.values import NUMBER_PATTERN

POSITIVE_INTEGER_PATTERN = re.compile("[1-9][0-9]{0,8}")


class Boost(NamedTuple):
    factor: float
    condition: ValueFilter


class Pin(NamedTuple):
    position: int  # from 1, across all pages
    item: int


class ItemLimit(NamedTuple):
    name: str  # a relation or property
    max_count: int


class RankingRules(NamedTuple):
    boosts: tuple[Boost, ...] = ()
    interests: tuple[ValueFilter, ...] = ()
    pins: tuple[Pin, ...] = ()  # by ascending position
    item_limits: tuple[ItemLimit, ...] = ()


NO_RULES = RankingRules()


def parse_boost(text: str, catalogue: Catalogue, now: float) -> Boost:
    factor_text, _, filter_text = text.partition(":")
    if not NUMBER_PATTERN.fullmatch(factor_text) or ":" not in filter_text:
        raise FilterError(f"{text!r} must be a factor and a filter, such as 2:category:Christmas")
    if not 0 < float(factor_text) < math.inf:
        raise FilterError(f"{text!r} needs a finite factor above 0; a negated filter removes items")
    return Boost(float(factor_text), parse_filter(filter_text, catalogue, now))


def parse_interest(text: str, catalogue: Catalogue, now: float) -> ValueFilter:
    interest = parse_filter(text, catalogue, now)
    if interest.negated:
        raise FilterError(f"{text!r} must not be negated; use it as a filter, or in a boost")
    return interest


def parse_pins(texts: Iterable[str], catalogue: Catalogue) -> tuple[Pin, ...]:
    """An id that is not in the catalogue is omitted, so that deleting an item does not break a list."""
    ids_by_position: dict[int, str] = {}
    for text in texts:
        position_text, _, item_id = text.partition(":")
        if not POSITIVE_INTEGER_PATTERN.fullmatch(position_text) or not item_id:
            raise FilterError(f"{text!r} must be a position from 1 and an item id, such as 2:sku-17")
        if int(position_text) in ids_by_position or item_id in ids_by_position.values():
            raise FilterError(f"{text!r} has the position or the item of another pin")
        ids_by_position[int(position_text)] = item_id
    return tuple(
        Pin(position, catalogue.keys[item_id])
        for position, item_id in sorted(ids_by_position.items())
        if item_id in catalogue.keys
    )


def parse_item_limit(text: str, catalogue: Catalogue) -> ItemLimit:
    name, _, count_text = text.rpartition(":")
    if not name or not POSITIVE_INTEGER_PATTERN.fullmatch(count_text):
        raise FilterError(f"{text!r} must be a relation or property and a count from 1, such as artist:2")
    if not catalogue.has_name(name):
        raise build_unknown_name_error(text, catalogue)
    return ItemLimit(name, int(count_text))
