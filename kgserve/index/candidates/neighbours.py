"""Candidates with the highest kNN scores, estimated from the pruned graphs."""

import numpy as np

from kgserve.index.arrays import Floats
from kgserve.index.candidates.prior import compute_realtime_prior, uses_counts
from kgserve.index.candidates.proposals import Proposals, Retrieval
from kgserve.index.kernels import compile_kernel, raise_to_power
from kgserve.index.neighbours import Neighbours, find_neighbours
from kgserve.index.query import QueryBatch


def propose_neighbours(query: QueryBatch, retrieval: Retrieval) -> Proposals:
    neighbours, weights = query.compute_once(find_neighbours), query.profile.weights
    prior_scores, prior_weight = query.overlay.version.prior_scores, weights.get("item_bias", 0)
    if uses_counts(query):
        prior_scores, prior_weight = compute_realtime_prior(query), 1
    priorities = _estimate_scores(
        neighbours,
        prior_scores,
        np.float32(prior_weight),
        np.float32(weights.get("item_knn", 0)),
        np.float32(weights.get("attribute_knn", 0)),
        float(query.profile.attribute_knn_power),
    )
    limit = retrieval.search.knn_candidate_count + retrieval.extra_count
    return Proposals(neighbours.indptr[:-1], neighbours.indptr[1:], neighbours.rows, limit, priorities)


@compile_kernel
def _estimate_scores(
    neighbours: Neighbours,
    prior_scores: Floats,
    prior_weight: np.float32,
    item_weight: np.float32,
    attribute_weight: np.float32,
    exponent: float,
) -> Floats:
    scores = np.empty(len(neighbours.rows), np.float32)
    for user in range(len(neighbours.item_normalizers)):
        item_factor = item_weight / neighbours.item_normalizers[user]
        attribute_factor = attribute_weight / raise_to_power(neighbours.attribute_normalizers[user], exponent)
        for entry in range(np.uint64(neighbours.indptr[user]), np.uint64(neighbours.indptr[user + 1])):
            scores[entry] = (
                item_factor * neighbours.item_sums[entry]
                + attribute_factor * raise_to_power(neighbours.attribute_sums[entry], exponent)
                + prior_weight * prior_scores[np.uint32(neighbours.rows[entry])]
            )
    return scores
