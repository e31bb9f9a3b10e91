"""The logarithm of an item's real-time user count, as one component for each half-life."""

import numpy as np

from kgserve.index.arrays import Floats
from kgserve.index.components.base import ScoreComponent, WeightSearch
from kgserve.index.query import Candidates, QueryBatch
from kgserve.index.realtime.counts import HALF_LIFE_DAYS


def compute_log_counts(query: QueryBatch, counts: Floats) -> Floats:
    """An item without users scores 0."""
    return np.asarray(np.log1p(counts / np.float32(query.context.formula.count_floor)))


class CountComponent(ScoreComponent[Floats]):
    group = "trend"
    description = "How many users chose the item in the last hours, days and months."

    def __init__(self, half_life: str) -> None:
        self.half_life, self.name = half_life, f"count_{half_life}"
        self.weight_search = WeightSearch(initial=0.15, minimum=-np.inf, needs_order=True)

    def prepare_query(self, query: QueryBatch) -> Floats:
        return query.context.activity.counts[self.half_life]

    def score_candidates(self, query: QueryBatch, state: Floats, candidates: Candidates) -> Floats:
        return compute_log_counts(query, state.take(candidates.rows))


COUNT_COMPONENTS = tuple(map(CountComponent, HALF_LIFE_DAYS))
