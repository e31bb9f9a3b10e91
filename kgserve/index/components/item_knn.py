"""Item-to-item weights from co-occurrence in histories or orders (SLIM), summed over the seeds."""

import numpy as np

from kgserve.index.arrays import Floats, Mask
from kgserve.index.components.base import Contributions, ExplanationScope, ScoreComponent, WeightSearch
from kgserve.index.kernels import gather_sparse_values, get_scratch_array
from kgserve.index.neighbours import (
    Neighbours,
    compute_neighbour_limits,
    find_neighbours,
    get_item_graph,
    traverse_neighbours,
)
from kgserve.index.query import Candidates, QueryBatch


class ItemKnnComponent(ScoreComponent[Neighbours]):
    name = "item_knn"
    group = "paths"
    description = "Item-to-item similarity to the history, through shared users and shared attributes."
    weight_search = WeightSearch(initial=6, is_normalized=False)

    def prepare_query(self, query: QueryBatch) -> Neighbours:
        return query.compute_once(find_neighbours)

    def score_candidates(self, query: QueryBatch, state: Neighbours, candidates: Candidates) -> Floats:
        dense = get_scratch_array(query.overlay.row_count, np.float32)
        sums = gather_sparse_values(state.indptr, state.rows, state.item_sums, *candidates, dense)
        return np.asarray(sums / candidates.expand_user_values(state.item_normalizers), np.float32)

    def explain_score(self, query: QueryBatch, state: Neighbours, scope: ExplanationScope) -> Contributions:
        seed_count = scope.seeds.row_count
        by_seed = traverse_neighbours(query, scope.seeds, compute_neighbour_limits(query).repeat(seed_count))
        by_seed = by_seed._replace(item_normalizers=state.item_normalizers.repeat(seed_count))
        return Contributions(self.score_candidates(query, by_seed, scope.repeat_candidates(seed_count)))

    def has_signal(self, query: QueryBatch) -> Mask:
        indptr, rows = get_item_graph(query).indptr, query.seeds.indices
        return query.count_seeds(indptr.take(rows + 1, mode="clip") > indptr.take(rows, mode="clip")) > 0
