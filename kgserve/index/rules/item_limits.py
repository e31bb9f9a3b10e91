"""`max_items_per`: a greedy selection with at most so many items for each value of a name."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from kgserve.index.arrays import Ints, Mask, concatenate_ranges
from kgserve.index.eligibility.cache import EligibilityCache
from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.rules.definitions import ItemLimit
from kgserve.index.rules.ranked_items import RankedItems

MAX_DEPTH = 4_096


class ValueCounter:
    """The number of selected items for each value of one limit."""

    def __init__(self, limit: ItemLimit, cache: EligibilityCache) -> None:
        catalogue, self._max_count = cache.catalogue, limit.max_count
        revision = catalogue.revision if limit.name in catalogue.properties.names else catalogue.digest
        self._items, self._value_ids = cache.get_or_compute(
            (limit.name, revision), lambda: _list_inherited_values(limit.name, catalogue), lambda _: 4
        )
        self._counts: Counter[int] = Counter()

    def has_capacity(self, item: int) -> bool:
        return all(self._counts[value_id] < self._max_count for value_id in self._get_value_ids(item))

    def add_item(self, item: int) -> None:
        self._counts.update(self._get_value_ids(item))

    def find_blocked_items(self) -> Ints:
        """Return the items that have a value whose limit is reached."""
        full_ids = [value_id for value_id, count in self._counts.items() if count >= self._max_count]
        return self._items[np.isin(self._value_ids, full_ids)]

    def _get_value_ids(self, item: int) -> set[int]:
        begin, end = self._items.searchsorted((item, item + 1))
        return set(self._value_ids[begin:end].tolist())


def _list_inherited_values(name: str, catalogue: Catalogue) -> tuple[Ints, Ints]:
    """Return (items, value ids), sorted by item. A variant without a value has those of its parent."""
    items, value_ids = _sort_by_item(*catalogue.list_values(name))
    variants, parents = catalogue.get_variant_parents()
    inherits = ~np.isin(variants, items)
    indptr, entries = concatenate_ranges(
        items.searchsorted(parents[inherits]), items.searchsorted(parents[inherits], "right")
    )
    return _sort_by_item(
        np.concatenate([items, variants[inherits].repeat(np.diff(indptr))]),
        np.concatenate([value_ids, value_ids[entries]]),
    )


def _sort_by_item(items: Ints, value_ids: Ints) -> tuple[Ints, Ints]:
    order = items.argsort()
    return items[order], value_ids[order]


def apply_item_limits(
    limits: Sequence[ItemLimit],
    ranked: RankedItems,
    count: int,
    shown_items: Sequence[int],
    rank_items: Callable[[Mask, int], RankedItems],
    cache: EligibilityCache,
) -> RankedItems:
    """Select up to `count` items in order of score. `shown_items` count toward the limits.

    If `ranked` has too few admissible items, `rank_items(item_mask, depth)` supplies the top of the rest.
    """
    counters, rows = [ValueCounter(limit, cache) for limit in limits], cache.mapping.rows
    for counter in counters:
        for item in shown_items:
            counter.add_item(item)
    parts, depth = [], max(count, len(ranked.keys))
    item_mask = ~np.isin(rows, cache.mapping.get_rows(np.array(shown_items, np.int64)))
    is_exhausted = False
    while True:
        selected: list[int] = []
        for index, item in enumerate(ranked.keys.tolist()):
            if len(selected) < count and all(counter.has_capacity(item) for counter in counters):
                selected.append(index)
                for counter in counters:
                    counter.add_item(item)
        parts.append(ranked.select(selected))
        count -= len(selected)
        if not count or (is_exhausted and len(selected) == len(ranked.keys)):
            break
        item_mask &= ~np.isin(rows, parts[-1].rows)
        for counter in counters:
            item_mask[counter.find_blocked_items()] = False
        depth = min(2 * depth, MAX_DEPTH)
        ranked = rank_items(item_mask, depth)
        is_exhausted = len(ranked.keys) < depth
    # A product can return in a later round as another variant.
    limited = RankedItems.concatenate(parts)
    return limited.select(np.argsort(-limited.scores, kind="stable"))
