"""TF-IDF cosine similarity between a candidate and the seeds.

An item's terms are its links: its tokens and its other attributes, each with a term frequency of 1.
"""

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats
from kgserve.index.attribute_profiles import ProfileQuery, build_attribute_profiles, score_profiles
from kgserve.index.components.base import Contributions, ExplanationScope, ScoreComponent, WeightSearch
from kgserve.index.query import Candidates, QueryBatch
from kgserve.index.text import get_term_weights

MIN_NORM = np.float32(1e-20)


def build_term_profiles(query: QueryBatch, seeds: CsrMatrix) -> ProfileQuery:
    """Sum the seeds' unit vectors. Each entry is also multiplied by its term's weight in a candidate."""
    overlay = query.overlay
    weighted = seeds._replace(data=seeds.data * overlay.items.inverse_term_norm[seeds.indices])
    sums = build_attribute_profiles(overlay, weighted, len(overlay.knn_weights))
    weights = get_term_weights(
        overlay.version.attributes.term_weight, sums.indices, query.context.formula.new_term_weight
    )
    values = sums.data * weights
    norms = np.sqrt(sums._replace(data=np.square(values)).sum_rows())
    return ProfileQuery(sums._replace(data=values * weights), np.maximum(norms, MIN_NORM), 1.0)


class TextComponent(ScoreComponent[ProfileQuery | None]):
    """The state is None if the version has no text features."""

    name = group = "text"
    description = "Similarity of the item's title, description and attributes to those of the history."
    weight_search = WeightSearch(initial=3)

    def get_seed_weights(self, query: QueryBatch) -> Floats:
        return query.seeds.data

    def prepare_query(self, query: QueryBatch) -> ProfileQuery | None:
        if not query.context.formula.new_term_weight:
            return None
        return build_term_profiles(query, query.seeds._replace(data=self.get_seed_weights(query)))

    def score_candidates(
        self, query: QueryBatch, state: ProfileQuery | None, candidates: Candidates
    ) -> Floats:
        if state is None:
            return np.zeros(len(candidates.rows), np.float32)
        return score_profiles(query.overlay, state, candidates, query.overlay.items.inverse_term_norm)

    def explain_score(
        self, query: QueryBatch, state: ProfileQuery | None, scope: ExplanationScope
    ) -> Contributions:
        if state is None:
            return Contributions()

        def score_parts(profiles: CsrMatrix) -> Floats:
            parts = ProfileQuery(profiles, state.normalizers.repeat(profiles.row_count), 1.0)
            return self.score_candidates(query, parts, scope.repeat_candidates(profiles.row_count))

        seeds = scope.seeds._replace(data=self.get_seed_weights(query)[query.seeds.data > 0])
        by_seed = build_term_profiles(query, seeds).profiles
        return Contributions(score_parts(by_seed), score_parts(scope.select_attributes(state.profiles)))


class RecentTextComponent(TextComponent):
    name = "recent_text"
    weight_search = WeightSearch(initial=1)

    def get_seed_weights(self, query: QueryBatch) -> Floats:
        formula, lags = query.context.formula, query.histories.lags
        is_recent = (lags < formula.recent_text_count) & (query.seeds.data > 0)
        return np.asarray(is_recent * formula.recent_text_decay**lags, np.float32)
