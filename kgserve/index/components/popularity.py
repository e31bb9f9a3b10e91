"""Current popularity, which ranks the fallback list and, with a shorter half-life, the trending list."""

import numpy as np

from kgserve.index.arrays import Floats, Mask
from kgserve.index.components.base import ScoreComponent
from kgserve.index.query import Candidates, QueryBatch


class PopularityComponent(ScoreComponent[Floats]):
    name = group = "popularity"
    description = "Recent users, relative to the most popular item."

    def prepare_query(self, query: QueryBatch) -> Floats:
        return query.context.get_popularity()

    def score_candidates(self, query: QueryBatch, state: Floats, candidates: Candidates) -> Floats:
        return state.take(candidates.rows)


class TrendingComponent(PopularityComponent):
    name = group = "trending"
    description = "Users in the last hours, relative to the item with the most."

    def prepare_query(self, query: QueryBatch) -> Floats:
        return query.context.activity.trending

    def has_signal(self, query: QueryBatch) -> Mask:
        return np.ones(query.user_count, np.bool_)
