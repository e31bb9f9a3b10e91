"""Item-item similarities from shared attributes, each weighted by how well it predicts co-occurrence.

With K the item-attribute matrix, D_k the items' link counts and D_i their user counts, the similarity is
D_k^-SOURCE_EXPONENT · K · W · Kᵀ · D_k^-TARGET_EXPONENT · D_i^POPULARITY_EXPONENT.
"""

from typing import Any, NamedTuple

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.informativeness import compute_informativeness, count_cooccurrences
from kgserve.trainer.data.sparse import compute_degrees
from kgserve.trainer.models.item_knn import compute_item_knn

# Chosen on the validation splits of three public data sets.
SOURCE_EXPONENT, TARGET_EXPONENT, POPULARITY_EXPONENT = 0.25, 0.5, 0.1
MAX_ATTRIBUTE_ITEMS = 2000
"""An attribute on more items gets weight 0: it is uninformative, and its cost is quadratic."""
INFORMATIVENESS_EXPONENT = 4
"""High, because a rare attribute's weight is otherwise many times that of a frequent one."""


class ItemFactors(NamedTuple):
    """The diagonal factors of the similarity, per item row."""

    source: Floats
    target: Floats  # includes `popularity`
    popularity: Floats


def compute_item_factors(interactions: Any, graph: KnowledgeGraph) -> ItemFactors:
    link_counts = compute_degrees(graph.links, 1)
    popularity = compute_degrees(interactions.sign(), 0) ** POPULARITY_EXPONENT
    return ItemFactors(link_counts**-SOURCE_EXPONENT, link_counts**-TARGET_EXPONENT * popularity, popularity)


def compute_coherence(interactions: Any, graph: KnowledgeGraph) -> Floats:
    """Estimate, per attribute, how many more of its items a user has, given that the user has one.

    An author thus outweighs a year, and an incorrect link gets almost no weight. The estimate is
    shrunk toward the mean of the attribute's relation, and toward 0 if popularity explains it.
    """
    counts = count_cooccurrences(interactions, graph)
    occurrences, cooccurrences = counts.occurrences, counts.observed
    global_mean = (cooccurrences.sum() + 1) / (occurrences.sum() + 1)
    relation_means = (np.bincount(graph.relations, cooccurrences) + global_mean) / (
        np.bincount(graph.relations, occurrences) + 1
    )
    coherence = (cooccurrences + 0.6 * relation_means[graph.relations]) / (occurrences + 2)
    informativeness = compute_informativeness(counts, graph)
    return np.asarray(coherence * informativeness**INFORMATIVENESS_EXPONENT, np.float32)


def fit_attribute_knn(
    attribute_items: Any, coherence: Floats, factors: ItemFactors, neighbour_count: int
) -> tuple[CsrMatrix, Floats]:
    """Return the pruned similarities and the diagonal of W. `attribute_items` is Kᵀ."""
    item_counts = compute_degrees(attribute_items, 1)
    weights = np.sqrt(coherence) * (item_counts <= MAX_ATTRIBUTE_ITEMS) * np.maximum(item_counts, 2) ** -1.5
    similarities = compute_item_knn(attribute_items, weights, factors.source, factors.target, neighbour_count)
    return similarities, weights.astype(np.float32)
