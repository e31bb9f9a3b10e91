"""Item-to-item weights from shared attributes, summed over the seeds.

The sum goes through the links and not the pruned graph, so it is exact, also for an item that the version
was not trained on.
"""

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, Mask
from kgserve.index.attribute_profiles import ProfileQuery, build_attribute_profiles, score_profiles
from kgserve.index.components.base import (
    Contributions,
    ExplanationScope,
    ScoreComponent,
    WeightSearch,
    split_in_proportion,
)
from kgserve.index.neighbours import find_neighbours
from kgserve.index.query import Candidates, QueryBatch


def _build_profiles(query: QueryBatch, seeds: CsrMatrix) -> CsrMatrix:
    overlay = query.overlay
    weighted = seeds._replace(data=np.square(seeds.data) * overlay.items.source_weight[seeds.indices])
    profiles = build_attribute_profiles(overlay, weighted, len(overlay.knn_weights))
    return profiles._replace(data=profiles.data * overlay.knn_weights[profiles.indices])


class AttributeKnnComponent(ScoreComponent[ProfileQuery]):
    name = "attribute_knn"
    group = "paths"
    description = "Item-to-item similarity to the history, through shared attributes."
    weight_search = WeightSearch(initial=1.5)

    def prepare_query(self, query: QueryBatch) -> ProfileQuery:
        normalizers = query.compute_once(find_neighbours).attribute_normalizers
        exponent = float(query.profile.attribute_knn_power)
        return ProfileQuery(_build_profiles(query, query.seeds), normalizers, exponent)

    def score_candidates(self, query: QueryBatch, state: ProfileQuery, candidates: Candidates) -> Floats:
        return score_profiles(query.overlay, state, candidates, query.overlay.items.target_weight)

    def explain_score(self, query: QueryBatch, state: ProfileQuery, scope: ExplanationScope) -> Contributions:
        """The score is a power of a sum, so it is split in proportion to the sum's terms."""
        scores = self.score_candidates(query, state, scope.repeat_candidates(1))

        def split_scores(profiles: CsrMatrix) -> Floats:
            linear = ProfileQuery(profiles, np.ones(profiles.row_count, np.float32), 1.0)
            parts = self.score_candidates(query, linear, scope.repeat_candidates(profiles.row_count))
            return split_in_proportion(scores, parts)

        by_seed, by_attribute = _build_profiles(query, scope.seeds), scope.select_attributes(state.profiles)
        return Contributions(split_scores(by_seed), split_scores(by_attribute))

    def has_signal(self, query: QueryBatch) -> Mask:
        spans = query.overlay.items.link_spans[query.seeds.indices]
        return query.count_seeds(spans[:, 2] > spans[:, 0]) > 0
