"""Maximal marginal relevance (MMR) re-ranking, with similarity over item attributes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kgserve.index.arrays import Ints, build_indptr, expand_indptr


def get_pool_size(k: int) -> int:
    """Return the number of top items from which a diversified list of `k` is selected."""
    return k + min(max(3 * k, 60), 200)


def rerank_mmr(scores: NDArray[np.floating], links: Sequence[Ints], k: int, diversity: float) -> list[int]:
    """Greedily select `k` indices by (1 − diversity) · score − diversity · similarity.

    `scores` are descending, and are min-max scaled. Similarity is the cosine between an item's links and
    the sum of the selected items' links, so each repetition of an attribute is penalised more.
    """
    if not len(scores):
        return []
    indptr = build_indptr([len(item_links) for item_links in links])
    link_items = expand_indptr(indptr)
    attributes, columns = np.unique(np.concatenate(links), return_inverse=True)
    inverse_norms = 1 / np.sqrt(np.maximum(np.diff(indptr), 1))
    relevance = (1 - diversity) * (scores - scores[-1]).astype(np.float64) / (scores[0] - scores[-1] or 1)
    profile = np.zeros(len(attributes))
    selected: list[int] = []
    for _ in range(min(k, len(scores))):
        overlaps = np.bincount(link_items, profile[columns], len(links))
        similarities = overlaps * inverse_norms / (np.sqrt(profile @ profile) or 1)
        best = int((relevance - diversity * similarities).argmax())
        selected.append(best)
        relevance[best] = -np.inf
        profile[columns[indptr[best] : indptr[best + 1]]] += inverse_norms[best]
    return selected
