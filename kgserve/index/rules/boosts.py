"""Boosts and interests, as a factor of each row's odds and a partition of the rows by that factor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kgserve.index.arrays import Floats, Mask
from kgserve.index.eligibility.cache import EligibilityCache
from kgserve.index.eligibility.eligible_items import EligibleItems
from kgserve.index.eligibility.filters import Filter, ValueFilter, get_filter_revision, match_filter
from kgserve.index.rules.definitions import Boost

MAX_TIERS = 16
MAX_LOG_FACTOR = 40.0
"""The product of a row's two factors must fit in 32 bits."""
INTEREST_WEIGHT = 10
"""The history length at which an interest's items are as likely as the most popular items overall."""
INTEREST_TOP_COUNT, INTEREST_POPULARITY_FLOOR = 10, 1e-3


class BoostedItems(NamedTuple):
    eligible: EligibleItems  # of a product's variants, only those with the highest factor
    log_factors: dict[str, Floats]  # by component name, for each row
    tiers: tuple[EligibleItems, ...]


def convert_interests(
    interests: Sequence[ValueFilter],
    history_length: int,
    popularity: Floats,
    cache: EligibilityCache,
    now: float,
) -> tuple[Boost, ...]:
    """Return a boost for each interest, which fades as the history grows.

    A factor is inversely proportional to the popularity of the interest's top items, so that a niche
    interest gets as many positions as a mainstream one.
    """

    def get_top_popularity(filters: frozenset[Filter]) -> float:
        rows = cache.get_eligible_items(filters, now).get_top_rows(popularity, INTEREST_TOP_COUNT)
        return float(popularity[rows].sum()) / max(len(rows), 1) + INTEREST_POPULARITY_FLOOR

    scale = get_top_popularity(frozenset()) * INTEREST_WEIGHT / (1 + history_length)
    factors = np.array([1 + scale / get_top_popularity(frozenset([interest])) for interest in interests])
    # Rounding lets users share a cache entry while the popularity changes.
    return tuple(map(Boost, np.exp2(np.ceil(4 * np.log2(factors)) / 4).tolist(), interests))


def get_boosted_items(
    filters: frozenset[Filter],
    boosts: tuple[Boost, ...],
    interests: tuple[Boost, ...],
    cache: EligibilityCache,
    now: float,
) -> BoostedItems:
    conditions = [*filters, *(boost.condition for boost in (*boosts, *interests))]
    return cache.get_or_compute(
        (filters, boosts, interests, get_filter_revision(conditions, cache.catalogue, now)),
        lambda: _build_boosted_items(
            cache.get_eligible_items(filters, now).item_mask, boosts, interests, cache
        ),
        lambda boosted: 2 + len(boosted.tiers),
    )


def _build_boosted_items(
    item_mask: Mask, boosts: Sequence[Boost], interests: Sequence[Boost], cache: EligibilityCache
) -> BoostedItems:
    """The factors of an item's boosts multiply. Of its interests, the highest factor counts."""
    mapping, item_log_factors = cache.mapping, {}
    for name, rules, combine in ("interests", interests, np.maximum), ("boost", boosts, np.add):
        if rules:
            values = np.zeros(len(item_mask))
            for factor, condition in rules:
                combine(values, np.log(factor) * match_filter(condition, cache.catalogue), out=values)
            item_log_factors[name] = values.clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR).astype(np.float32)
    totals = np.sum(list(item_log_factors.values()), axis=0)
    row_maxima = np.full(mapping.row_count + 1, -np.inf, np.float32)
    np.maximum.at(row_maxima, mapping.rows[item_mask], totals[item_mask])
    eligible = EligibleItems(item_mask & (totals == row_maxima[mapping.rows]), mapping)

    levels = np.unique(totals[eligible.item_mask])
    tiers = tuple(
        EligibleItems(eligible.item_mask & (totals >= group[0]) & (totals <= group[-1]), mapping)
        for group in np.array_split(levels, MAX_TIERS)
        if len(group)
    )
    log_factors = {
        name: values.take(eligible.item_keys, mode="clip") for name, values in item_log_factors.items()
    }
    return BoostedItems(eligible, log_factors, tiers)
