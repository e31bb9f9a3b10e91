"""The age of an item since its `published_at`, as one exponential decay for each half-life."""

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Floats
from kgserve.index.components.base import ScoreComponent, WeightSearch
from kgserve.index.events import SECONDS_PER_DAY
from kgserve.index.query import Candidates, QueryBatch

PublicationTimes = NDArray[np.float64] | None


class FreshnessComponent(ScoreComponent[PublicationTimes]):
    """Age is measured at the event-time watermark. An item without `published_at` scores 0."""

    group = "freshness"
    description = "How recently the item was published."
    weight_search = WeightSearch(initial=0.3, minimum=-np.inf, needs_order=True)

    def __init__(self, half_life_days: int) -> None:
        self.name, self._half_life = f"freshness_{half_life_days}d", half_life_days * SECONDS_PER_DAY

    def prepare_query(self, query: QueryBatch) -> PublicationTimes:
        return query.context.catalogue.get_publication_times()

    def score_candidates(self, query: QueryBatch, state: PublicationTimes, candidates: Candidates) -> Floats:
        if state is None:
            return np.zeros(len(candidates.rows), np.float32)
        activity = query.context.activity
        ages = activity.watermark - state.take(activity.product_keys.take(candidates.rows), mode="clip")
        return np.fmax(np.exp2(np.maximum(ages, 0) / -self._half_life, dtype=np.float32), np.float32(0))


FRESHNESS_COMPONENTS = (FreshnessComponent(1), FreshnessComponent(14))
