"""Each user's products and each product's users in time order, with the decayed counts that they give.

The state is a function of the users' current histories, whatever the order and batching of the updates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Ints, Mask, Rows, build_indptr, expand_indptr, filter_indptr
from kgserve.index.events import EventBatch, EventRules
from kgserve.index.history import aggregate_events
from kgserve.index.realtime.counts import DecayedCounts
from kgserve.index.realtime.timelines import ENTRY, Entries, Timelines

WATERMARK_USER_COUNT = 5
"""The watermark is the latest time that this many users have reached, so that no outlier moves it."""


class UserTimelines(NamedTuple):
    """For each user, one entry for each product, net of returns and dislikes, oldest first."""

    user_keys: Ints
    indptr: Ints
    entries: Entries
    last_times: NDArray[np.float64]  # of each user's last event of any type, or -inf

    @classmethod
    def from_events(
        cls, user_keys: Ints, batch: EventBatch, rules: EventRules, product_keys: Rows
    ) -> "UserTimelines":
        """`batch` has all events of `user_keys`. `product_keys` maps an item key to its product's key."""
        last_times = np.full(len(user_keys), -np.inf)
        np.fmax.at(last_times, expand_indptr(batch.indptr), batch.events.times)
        items = batch.events.items
        products = np.where(items < len(product_keys), product_keys.take(items, mode="clip"), items)
        histories = aggregate_events(batch.replace_items(products), rules, recency=np.inf)
        is_positive = histories.peak_weights > 0
        indptr = filter_indptr(histories.weights.indptr, is_positive)
        entries = np.empty(indptr[-1], ENTRY)
        entries["key"], entries["time"] = (
            histories.weights.indices[is_positive],
            histories.last_times[is_positive],
        )
        entries["weight"] = histories.peak_weights[is_positive]
        order = np.argsort((expand_indptr(indptr) << 32) - histories.lags[is_positive])
        return cls(user_keys, indptr, entries[order], last_times)

    @classmethod
    def concatenate(cls, parts: Sequence["UserTimelines"]) -> "UserTimelines":
        user_keys, indptrs, entries, last_times = zip(*parts, strict=True)
        indptr = build_indptr(np.concatenate([np.diff(part) for part in indptrs]))
        return cls(np.concatenate(user_keys), indptr, np.concatenate(entries), np.concatenate(last_times))


class Activity:
    """Threads may read concurrently, but not during `replace_users`."""

    def __init__(self) -> None:
        self.by_user = Timelines()  # an entry's key is a product key
        self.by_product = Timelines()  # dated entries only; an entry's key is a user key
        self.counts = DecayedCounts()
        self.revision = 0
        self._pair_count, self._total_weight = 0, 0.0
        self._latest_users = np.empty(0, np.int64)
        self._latest_times = np.empty(0)

    @property
    def mean_weight(self) -> float:
        """The mean weight of a (user, product) pair, which is the unit of the counts."""
        return self._total_weight / self._pair_count if self._pair_count else 1

    def replace_users(self, timelines: UserTimelines) -> None:
        """Replace the timelines of some users. None may have lost its last event."""
        indptr, previous_entries = self.by_user.get_lists(timelines.user_keys)
        previous_users = timelines.user_keys[expand_indptr(indptr)]
        users, entries = timelines.user_keys[expand_indptr(timelines.indptr)], timelines.entries
        self._advance_watermark(timelines)
        self.by_user.replace_lists(timelines.user_keys, timelines.indptr, entries)

        is_removed, is_added = np.ones(len(previous_entries), np.bool_), np.ones(len(entries), np.bool_)
        if len(previous_entries):
            previous_pairs, pairs = (
                previous_users << 32 | previous_entries["key"],
                users << 32 | entries["key"],
            )
            _, previous_indices, indices = np.intersect1d(previous_pairs, pairs, True, return_indices=True)
            is_removed[previous_indices] = is_added[indices] = (
                previous_entries[previous_indices] != entries[indices]
            )
        for sign, changed_entries in ((-1, previous_entries[is_removed]), (1, entries[is_added])):
            self.counts.add_entries(changed_entries, sign)
            self._pair_count += sign * len(changed_entries)
            self._total_weight += sign * float(changed_entries["weight"].sum(dtype=np.float64))
        self.by_product.remove_entries(*_invert_entries(previous_users, previous_entries, is_removed))
        self.by_product.insert_entries(*_invert_entries(users, entries, is_added))
        self.revision += 1

    def _advance_watermark(self, timelines: UserTimelines) -> None:
        # An entry after the watermark must not be decayed with the others. Only the latest users have any.
        _, entries = self.by_user.get_lists(self._latest_users)
        late_entries = entries[entries["time"] > self.counts.watermark]
        is_unchanged = ~np.isin(self._latest_users, timelines.user_keys)
        users = np.concatenate([self._latest_users[is_unchanged], timelines.user_keys])
        times = np.concatenate([self._latest_times[is_unchanged], timelines.last_times])
        latest = np.argsort(-times)[:WATERMARK_USER_COUNT]
        self._latest_users, self._latest_times = users[latest], times[latest]
        if len(latest) == WATERMARK_USER_COUNT:
            self.counts.add_entries(late_entries, -1)
            self.counts.advance_watermark(float(self._latest_times[-1]))
            self.counts.add_entries(late_entries)


def _invert_entries(users: Ints, entries: Entries, keep_mask: Mask) -> tuple[Ints, Entries]:
    """Return the product keys of the dated entries in `keep_mask`, and those entries keyed by user."""
    keep_mask = keep_mask & np.isfinite(entries["time"])
    inverted = entries[keep_mask]
    products = inverted["key"].astype(np.int64)
    inverted["key"] = users[keep_mask]
    return products, inverted
