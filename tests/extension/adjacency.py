"""An example score component, which docs/architecture.md refers to. Importing this module registers it."""

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, expand_indptr
from kgserve.index.components import register_component
from kgserve.index.components.base import Contributions, ExplanationScope, ScoreComponent, WeightSearch
from kgserve.index.query import Candidates, QueryBatch


class AdjacencyComponent(ScoreComponent[CsrMatrix]):
    """The summed weight of the seeds whose row is next to the candidate's."""

    name = group = "adjacency"
    description = "Whether the item was added just before or after an item of the history."
    weight_search = WeightSearch(initial=0.1)

    def prepare_query(self, query: QueryBatch) -> CsrMatrix:
        return query.seeds

    def score_candidates(self, query: QueryBatch, state: CsrMatrix, candidates: Candidates) -> Floats:
        weights = np.zeros((state.row_count, query.overlay.row_count + 2), np.float32)
        weights[expand_indptr(state.indptr), state.indices + 1] = state.data
        users = expand_indptr(candidates.indptr)
        return weights[users, candidates.rows] + weights[users, candidates.rows + 2]

    def explain_score(self, query: QueryBatch, state: CsrMatrix, scope: ExplanationScope) -> Contributions:
        candidates = scope.repeat_candidates(scope.seeds.row_count)
        return Contributions(seeds=self.score_candidates(query, scope.seeds, candidates))


register_component(AdjacencyComponent())
