"""Attribute informativeness: how well a shared attribute predicts that two items have the same users."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgserve.trainer.data.graph import TOKEN_RELATION_KEY, KnowledgeGraph
from kgserve.trainer.data.sparse import scale_matrix

BLOCK_USERS = 50_000
PRIOR_PAIR_COUNT = 20
"""The weight of a relation's lift in the lift of each of its attributes, in ordered pairs of items."""
DEFAULT_LIFT = 10
"""The lift of a relation whose items have no events."""
MIN_INFORMATIVENESS = 0.01


class CooccurrenceCounts(NamedTuple):
    """Counts per attribute. Each user's items and pairs of items are weighted by 1 / history length."""

    occurrences: NDArray[np.float64]  # of an item with the attribute in a history
    observed: NDArray[np.float64]  # ordered pairs of such items in one history
    expected: NDArray[np.float64]  # the same, if users chose items by popularity alone
    pair_weight: float  # the mean weight of one pair


def count_cooccurrences(interactions: Any, graph: KnowledgeGraph) -> CooccurrenceCounts:
    """`interactions` is a [users, rows] CSR array."""
    history_lengths = np.maximum(np.diff(interactions.indptr), 1).astype(np.float64)
    row_count = interactions.shape[1]
    normalized = scale_matrix(interactions.sign(), history_lengths**-0.5, np.ones(row_count, np.float32))
    squared_sums = np.zeros(graph.links.shape[1])
    for first_user in range(0, normalized.shape[0], BLOCK_USERS):
        user_attributes = normalized[first_user : first_user + BLOCK_USERS] @ graph.links
        squared_sums += np.bincount(user_attributes.indices, user_attributes.data**2, len(squared_sums))
    occurrences = normalized.power(2).sum(axis=0) @ graph.links
    shares = np.bincount(interactions.indices, minlength=row_count) / max(interactions.nnz, 1)
    pair_probabilities = np.maximum((shares @ graph.links) ** 2 - shares**2 @ graph.links, 0)
    total_pair_weight = (history_lengths - 1).sum()
    return CooccurrenceCounts(
        occurrences,
        np.maximum(squared_sums - occurrences, 0),
        pair_probabilities * total_pair_weight,
        float((total_pair_weight + 1) / (history_lengths @ (history_lengths - 1) + 1)),
    )


def compute_informativeness(counts: CooccurrenceCounts, graph: KnowledgeGraph) -> NDArray[np.float32]:
    """Return, per attribute, the fraction of its co-occurrences that popularity does not explain.

    That is 1 − 1 / lift, where lift is observed / expected, shrunk toward the lift of the relation. It is
    near 1 for an author, and near 0 for a stop word or for a year that is unrelated to taste.
    """
    prior = PRIOR_PAIR_COUNT * counts.pair_weight
    # Pairs grow with the square of an attribute's item count. Without this factor, a relation's lift
    # would be that of its most frequent attribute.
    size_factors = (2 / np.maximum(graph.links.sum(axis=0), 2)) ** 2
    observed, expected = (np.bincount(graph.relations, size_factors * sums) for sums in counts[1:3])
    relation_lifts = (observed + counts.pair_weight) / (expected + counts.pair_weight / DEFAULT_LIFT)
    lifts = (counts.observed + prior) / (counts.expected + prior / relation_lifts[graph.relations])
    return np.asarray(np.maximum(1 - 1 / lifts, MIN_INFORMATIVENESS), np.float32)


def compute_term_weights(interactions: Any, graph: KnowledgeGraph) -> NDArray[np.float32]:
    """Return each attribute's IDF times its informativeness, or no weights if no item has text."""
    if TOKEN_RELATION_KEY not in graph.relations:
        return np.zeros(0, np.float32)
    inverse_frequencies = np.log((graph.links.shape[0] + 1) / graph.links.sum(axis=0))
    informativeness = compute_informativeness(count_cooccurrences(interactions, graph), graph)
    return np.asarray(inverse_frequencies * informativeness, np.float32)
