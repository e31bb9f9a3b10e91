"""The products that pass a set of filters, and the variant that represents each."""

import numpy as np

from kgserve.index.arrays import MISSING, Floats, Ints, Mask, scatter_minimum
from kgserve.index.eligibility.row_mapping import ItemRowMapping

MIN_CACHED_ROWS = 512


class EligibleItems:
    def __init__(self, item_mask: Mask, mapping: ItemRowMapping) -> None:
        self.item_mask = item_mask  # by item key
        keys = np.flatnonzero(item_mask)
        # By row, the lowest eligible key. It also breaks ties, so that all workers order them alike.
        self.item_keys = scatter_minimum(mapping.row_count, mapping.rows[keys], keys).astype(np.int32)
        self.row_mask: Mask = self.item_keys != MISSING
        self.row_count = int(np.count_nonzero(self.row_mask))
        self._top_rows: list[tuple[Floats, Ints]] = []

    def get_top_rows(self, scores: Floats, count: int) -> Ints:
        """Return the `count` eligible rows with the highest `scores`, descending.

        The order is cached for the last four arrays, which the caller must not modify.
        """
        for cached_scores, rows in self._top_rows:
            if cached_scores is scores and len(rows) >= min(count, self.row_count):
                return rows[:count]
        rows, cached_count = np.flatnonzero(self.row_mask[: len(scores)]), max(count, MIN_CACHED_ROWS)
        if len(rows) > cached_count:
            rows = rows[scores[rows] >= np.partition(scores[rows], -cached_count)[-cached_count]]
        rows = rows[np.lexsort((self.item_keys[rows], -scores[rows]))[:cached_count]]
        self._top_rows = [(scores, rows), *self._top_rows[:3]]
        return rows[:count]
