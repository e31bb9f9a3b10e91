"""A bounded cache of the eligible items of each set of filters, and of other per-row arrays of rules."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from cachetools import LRUCache

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.eligibility.eligible_items import EligibleItems
from kgserve.index.eligibility.filters import Filter, get_filter_revision, match_filters
from kgserve.index.eligibility.row_mapping import ItemRowMapping

MAX_CACHED_ROWS, MIN_ENTRY_ROWS = 20_000_000, 20_000
Value = TypeVar("Value")


class EligibilityCache:
    """It is thread-safe. Clear it whenever `mapping` changes."""

    def __init__(self, catalogue: Catalogue, mapping: ItemRowMapping) -> None:
        self.catalogue, self.mapping = catalogue, mapping
        self._lock = threading.RLock()
        self._entries: LRUCache[Hashable, tuple[Any, int]] = LRUCache(MAX_CACHED_ROWS, lambda entry: entry[1])

    def clear(self) -> None:
        self._entries.clear()

    def get_eligible_items(self, filters: frozenset[Filter], now: float) -> EligibleItems:
        return self.get_or_compute(
            (filters, get_filter_revision(filters, self.catalogue, now)),
            lambda: EligibleItems(match_filters(filters, self.catalogue, now), self.mapping),
        )

    def get_or_compute(
        self, key: Hashable, compute: Callable[[], Value], get_size: Callable[[Value], int] = lambda _: 1
    ) -> Value:
        """`get_size` returns a value's memory as a multiple of that of an `EligibleItems`."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                value = compute()
                row_count = get_size(value) * max(self.mapping.row_count, MIN_ENTRY_ROWS)
                entry = self._entries[key] = value, min(row_count, MAX_CACHED_ROWS // 2)
            cached_value: Value = entry[0]
            return cached_value
