"""Exponentially decayed user counts for each product, in event time."""

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Floats, pad_rows
from kgserve.index.events import SECONDS_PER_DAY
from kgserve.index.realtime.timelines import Entries

HALF_LIFE_DAYS = {"6h": 0.25, "2d": 2.0, "14d": 14.0, "90d": 90.0, "all": np.inf}
"""The decay of each count. A version's weights refer to these names, so a value must never change."""
_HALF_LIVES = np.array(list(HALF_LIFE_DAYS.values()))[:, None] * SECONDS_PER_DAY
ROUNDING_ERROR = 1e-9
UNDATED_AGE = 1e18  # seconds; finite, so that its quotient with an infinite half-life is 0


class DecayedCounts:
    """Sums of entry weights by key, decayed to `watermark`. A later entry has its whole weight."""

    def __init__(self) -> None:
        self.watermark = -np.inf
        self._sums = np.zeros((0, len(HALF_LIFE_DAYS)))

    def advance_watermark(self, watermark: float) -> None:
        """Decay the sums. Each entry that is later than the old watermark must have been subtracted."""
        if watermark > self.watermark:
            previous, self.watermark = self.watermark, watermark
            self._sums *= self._compute_decay(np.array([previous])).T

    def add_entries(self, entries: Entries, sign: int = 1) -> None:
        if not len(entries):
            return
        if (key_count := int(entries["key"].max()) + 1) > len(self._sums):
            self._sums = pad_rows(self._sums, key_count + key_count // 8)
        weights = self._compute_decay(entries["time"]) * (sign * entries["weight"])
        for column, values in enumerate(weights):
            np.add.at(self._sums[:, column], entries["key"], values)

    def get_counts(self, keys: NDArray[np.integer]) -> Floats:
        """Return [half-lives, keys] counts. A negative or unknown key has 0."""
        if not len(self._sums):
            return np.zeros((len(HALF_LIFE_DAYS), len(keys)), np.float32)
        counts = np.ascontiguousarray(self._sums.take(keys, axis=0, mode="clip").T, np.float32)
        # Subtraction leaves rounding errors, which would order equal items differently on each worker.
        counts *= (counts > ROUNDING_ERROR) & (keys >= 0) & (keys < len(self._sums))
        return counts

    def _compute_decay(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return [half-lives, times] factors. An undated entry (-inf) counts only where there is no decay."""
        ages = np.where(np.isfinite(times), np.maximum(self.watermark - np.nan_to_num(times), 0), UNDATED_AGE)
        return np.asarray(np.exp2(-ages / _HALF_LIVES), np.float64)
