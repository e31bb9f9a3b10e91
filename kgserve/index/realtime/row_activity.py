"""The real-time state by model row, as the score components read it."""

from functools import cached_property

import numpy as np

from kgserve.index.arrays import Floats, Rows
from kgserve.index.realtime.activity import Activity
from kgserve.index.realtime.counts import HALF_LIFE_DAYS

POPULARITY_FLOOR = 0.01
"""Popularity is a decayed count plus this fraction of the undecayed one, which orders inactive items."""
TRENDING_WEIGHTS = {"6h": 1.0, "2d": 1e-2, "14d": 1e-4, "all": 1e-6}
"""The counts with longer half-lives order the items that have no recent events."""


class RowActivity:
    """One revision of `activity`. `rows` maps item keys to rows, and `product_keys` rows to keys."""

    def __init__(self, activity: Activity, rows: Rows, product_keys: Rows) -> None:
        self.activity, self.revision = activity, activity.revision
        self.rows, self.product_keys = rows, product_keys
        self.cache: dict[object, Floats] = {}  # for arrays that are derived from the counts

    @property
    def watermark(self) -> float:
        return self.activity.counts.watermark

    @cached_property
    def counts(self) -> dict[str, Floats]:
        """By half-life, each row's decayed number of users. A user of average event weight counts as 1."""
        counts = self.activity.counts.get_counts(self.product_keys) / np.float32(self.activity.mean_weight)
        return dict(zip(HALF_LIFE_DAYS, counts, strict=True))

    def get_popularity_counts(self, half_life: str) -> Floats:
        return self.counts[half_life] + np.float32(POPULARITY_FLOOR) * self.counts["all"]

    def get_popularity(self, half_life: str) -> Floats:
        """Return each row's popularity, relative to the most popular row's."""
        if half_life not in self.cache:
            self.cache[half_life] = _divide_by_maximum(self.get_popularity_counts(half_life))
        return self.cache[half_life]

    @cached_property
    def trending(self) -> Floats:
        """As `get_popularity`, with a short half-life."""
        terms = [np.float32(weight) * self.counts[name] for name, weight in TRENDING_WEIGHTS.items()]
        return _divide_by_maximum(np.sum(terms, axis=0))


def _divide_by_maximum(counts: Floats) -> Floats:
    return np.asarray(counts / (counts.max(initial=0) or 1), np.float32)
