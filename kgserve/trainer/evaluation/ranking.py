"""The serving pipeline, called with the rows of a dataset."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from kgserve.index.arrays import CsrMatrix, Ints, Mask, Rows
from kgserve.index.eligibility.eligible_items import EligibleItems
from kgserve.index.events import EventBatch
from kgserve.index.recommender import Clock
from kgserve.index.requests import BatchResult, RankingRequest
from kgserve.index.version import Version
from kgserve.service.recommenders import EventSource, build_recommender
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.splits import Holdout

BLOCK_USERS = 250


class DatasetRecommender:
    """A version bound to a dataset's catalogue, which may have other items than it was trained on."""

    def __init__(
        self,
        version: Version | None,
        data: Dataset,
        clock: Clock = time.time,
        event_source: EventSource | None = None,
    ) -> None:
        """The real-time state is that of `event_source`, by default after all events of `data`."""
        self.recommender, self._data = (
            build_recommender(version, data.catalogue, event_source or data, clock),
            data,
        )
        self._eligible_rows: tuple[Mask, EligibleItems] | None = None

    def recommend_rows(
        self,
        events: EventBatch,
        k: int,
        user_keys: Ints | None = None,
        row_mask: Mask | None = None,
        **options: Any,
    ) -> BatchResult:
        """Run `Recommender.recommend_batch` with `options` on every core. Items are rows of the dataset.

        Without `user_keys`, no learned user embedding is used. `row_mask` replaces the available items.
        """
        data, users = self._data, np.arange(events.user_count)
        events = events.replace_items(data.row_keys[events.events.items])
        keys = np.zeros_like(users) if user_keys is None else user_keys
        if row_mask is not None:
            if not self._eligible_rows or self._eligible_rows[0] is not row_mask:
                item_mask = row_mask[data.rows_by_key] & data.catalogue.is_present
                self._eligible_rows = row_mask, EligibleItems(item_mask, self.recommender.mapping)
            options["eligible"] = self._eligible_rows[1]

        def recommend_block(begin: int) -> BatchResult:
            block = users[begin : begin + BLOCK_USERS]
            return self.recommender.recommend_batch(events.select_users(block), keys[block], k, **options)

        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
            map_blocks = pool.map if len(users) > BLOCK_USERS else map
            result = BatchResult.concatenate(list(map_blocks(recommend_block, users[::BLOCK_USERS])))
        return result._replace(items=data.rows_by_key[result.items])

    def recommend_for_holdout(self, holdout: Holdout, k: int, **options: Any) -> BatchResult:
        user_keys = np.append(self._data.user_keys, 0).take(holdout.users, mode="clip")
        return self.recommend_rows(holdout.input_events, k, user_keys, **options)

    def recommend_for_validation(self, holdout: Holdout, k: int) -> BatchResult:
        """Rank only the rows that can be targets: those that are new to the user, and available or held out.

        A held-out item was available at the time of its event, even if it is hidden or sold out now.
        """
        row_mask = self._data.is_row_available.copy()
        row_mask[holdout.targets.indices] = True
        return self.recommend_for_holdout(holdout, k, row_mask=row_mask, exclude_history=True)

    def complete_baskets(self, baskets: CsrMatrix, k: int) -> Rows:
        """Return the [baskets, k] `together` lists of [baskets, rows] `baskets`, padded with -1."""
        item_sets = np.split(self._data.row_keys[baskets.indices], baskets.indptr[1:-1])
        lists = np.full((baskets.row_count, k), -1, np.int32)
        for output, keys in zip(lists, item_sets, strict=True):
            [result] = self.recommender.recommend_items(
                [RankingRequest("together", seed_items=keys.tolist(), k=k)]
            )
            output[: len(result.items)] = self._data.rows_by_key[result.items]
        return lists
