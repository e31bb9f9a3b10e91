"""The logarithm of the transitions from the user's latest items, as one component for each channel."""

import numpy as np

from kgserve.index.arrays import Floats, Mask
from kgserve.index.components.base import (
    Contributions,
    ExplanationScope,
    ScoreComponent,
    WeightSearch,
    split_in_proportion,
)
from kgserve.index.kernels import gather_sparse_values, get_scratch_array
from kgserve.index.query import Candidates, QueryBatch
from kgserve.index.realtime.transitions import (
    CHANNELS,
    Transitions,
    find_transitions,
    select_transition_seeds,
    sum_transitions,
)


def compute_log_transitions(query: QueryBatch, sums: Floats) -> Floats:
    """An item without a transition scores 0."""
    return np.asarray(np.log1p(sums / np.float32(query.context.formula.transitions.floor)))


class TransitionComponent(ScoreComponent[Transitions]):
    group = "transitions"
    description = "What other users lately chose just before or after this user's latest items."
    weight_search = WeightSearch(initial=0.3, minimum=-np.inf, needs_order=True)

    def __init__(self, name: str) -> None:
        self.name, self.channel = name, CHANNELS.index(name)

    def prepare_query(self, query: QueryBatch) -> Transitions:
        return query.compute_once(find_transitions)

    def score_candidates(self, query: QueryBatch, state: Transitions, candidates: Candidates) -> Floats:
        return compute_log_transitions(query, self._gather_sums(query, state, candidates))

    def explain_score(self, query: QueryBatch, state: Transitions, scope: ExplanationScope) -> Contributions:
        """The score is the logarithm of a sum, so it is split in proportion to the sum's terms."""
        by_seed = query.compute_once(_find_transitions_by_seed)
        seed_rows = query.compute_once(select_transition_seeds).weights.indices
        parts = np.zeros((scope.seeds.row_count, len(scope.rows)), np.float32)
        sums = self._gather_sums(query, by_seed, scope.repeat_candidates(len(seed_rows)))
        parts[scope.seeds.indices.searchsorted(seed_rows)] = sums.reshape(-1, len(scope.rows))
        return Contributions(
            split_in_proportion(self.score_candidates(query, state, scope.repeat_candidates(1)), parts)
        )

    def has_signal(self, query: QueryBatch) -> Mask:
        return np.diff(self.prepare_query(query).indptr) > 0

    def _gather_sums(self, query: QueryBatch, state: Transitions, candidates: Candidates) -> Floats:
        dense = get_scratch_array(query.overlay.row_count, np.float32)
        return gather_sparse_values(state.indptr, state.rows, state.sums[:, self.channel], *candidates, dense)


def _find_transitions_by_seed(query: QueryBatch) -> Transitions:
    seeds = query.compute_once(select_transition_seeds)
    return sum_transitions(query, seeds._replace(weights=seeds.weights.split_entries()))


TRANSITION_COMPONENTS = tuple(map(TransitionComponent, CHANNELS))
