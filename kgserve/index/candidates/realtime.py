"""Candidates from the real-time state, which the FAISS index and the trained graphs know nothing of."""

import numpy as np

from kgserve.index.candidates.prior import compute_realtime_prior, uses_counts
from kgserve.index.candidates.proposals import NO_PROPOSALS, Proposals, Retrieval
from kgserve.index.components.transitions import compute_log_transitions
from kgserve.index.query import QueryBatch
from kgserve.index.realtime.transitions import CHANNELS, find_transitions


def propose_trending_rows(query: QueryBatch, retrieval: Retrieval) -> Proposals:
    """Propose the rows with the highest prior."""
    if not uses_counts(query):
        return NO_PROPOSALS
    limit = retrieval.search.realtime_candidate_count + retrieval.extra_count
    depth = limit + int(np.diff(query.excluded.indptr).max())
    return Proposals.share_rows(
        retrieval.eligible.get_top_rows(compute_realtime_prior(query), depth), query.user_count, limit
    )


def propose_transitions(query: QueryBatch, retrieval: Retrieval) -> Proposals:
    """Propose the rows with the highest sum of the transition components and the prior."""
    if not any(map(query.profile.weights.get, CHANNELS)):
        return NO_PROPOSALS
    weights = np.array([query.profile.weights.get(name, 0) for name in CHANNELS], np.float32)
    indptr, rows, sums = query.compute_once(find_transitions)
    priorities = compute_log_transitions(query, sums) @ weights + compute_realtime_prior(query).take(rows)
    limit = retrieval.search.realtime_candidate_count + retrieval.extra_count
    return Proposals(indptr[:-1], indptr[1:], rows, limit, priorities)
