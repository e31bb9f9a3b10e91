"""The logarithm of an item's popularity when the version was trained.

Beside the real-time counts, a negative weight removes the stale popularity that the embeddings learned.
"""

import numpy as np

from kgserve.index.arrays import Floats
from kgserve.index.components.base import ScoreComponent, WeightSearch
from kgserve.index.query import Candidates, QueryBatch


class TrainingPopularityComponent(ScoreComponent[Floats]):
    name = "training_popularity"
    group = "trend"
    description = "The item's popularity at training time."
    weight_search = WeightSearch(initial=0.2, minimum=-np.inf)

    def prepare_query(self, query: QueryBatch) -> Floats:
        return query.overlay.items.log_popularity

    def score_candidates(self, query: QueryBatch, state: Floats, candidates: Candidates) -> Floats:
        return state.take(candidates.rows)
