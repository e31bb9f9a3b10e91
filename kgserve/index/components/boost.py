"""The factors that a request's boosts and interests give to the odds of an item."""

from itertools import takewhile

import numpy as np

from kgserve.index.arrays import Floats
from kgserve.index.components.base import ScoreComponent
from kgserve.index.query import Candidates, QueryBatch

SCORE_FLOOR = np.float32(1e-3)
"""It is added to a score before the multiplication, so that a boost also raises an item without events."""


class FactorComponent(ScoreComponent[Floats]):
    """It adds the logarithm of the factor to log-odds, and multiplies a score that is a count."""

    def __init__(self, name: str, description: str, components: dict[str, ScoreComponent[Floats]]) -> None:
        self.name = self.group = name
        self.description, self._components = description, components

    def prepare_query(self, query: QueryBatch) -> Floats:
        return query.log_factors[self.name]

    def score_candidates(self, query: QueryBatch, state: Floats, candidates: Candidates) -> Floats:
        log_factors = state.take(candidates.rows)
        if scale := query.profile.log_odds_scale:
            return log_factors * np.float32(scale)
        scores = np.full(len(log_factors), SCORE_FLOOR)
        for name in takewhile(self.name.__ne__, query.profile.weights):
            component = self._components[name]
            parts = component.score_candidates(query, query.compute_once(component.prepare_query), candidates)
            scores += np.float32(query.profile.weights[name]) * parts
        return np.asarray(scores * np.expm1(log_factors), np.float32)
