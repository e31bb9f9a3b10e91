"""Candidates that share the query's heaviest terms, from the inverted attribute index."""

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Rows
from kgserve.index.candidates.proposals import NO_PROPOSALS, Proposals, Retrieval
from kgserve.index.components import COMPONENTS
from kgserve.index.kernels import compile_kernel, get_scratch_array
from kgserve.index.query import QueryBatch

MAX_QUERY_TERMS = 32


def propose_similar_texts(query: QueryBatch, retrieval: Retrieval) -> Proposals:
    weights = query.profile.weights
    name = max(("text", "recent_text"), key=lambda name: weights.get(name, 0))
    state = weights.get(name) and query.compute_once(COMPONENTS[name].prepare_query)
    if not state:
        return NO_PROPOSALS
    overlay = query.overlay
    indptr, rows, similarities = _accumulate_postings(
        state.profiles,
        overlay.version.graphs.attribute_items,
        overlay.items.inverse_term_norm,
        query.context.formula.posting_budget,
        get_scratch_array(overlay.row_count, np.float32),
    )
    limit = retrieval.search.knn_candidate_count // 2 + retrieval.extra_count
    return Proposals(indptr[:-1], indptr[1:], rows, limit, similarities)


@compile_kernel
def _accumulate_postings(
    profiles: CsrMatrix, postings: CsrMatrix, inverse_norms: Floats, budget: int, sums: Floats
) -> tuple[Ints, Rows, Floats]:
    """Read each user's terms by descending weight, each with at most a quarter of `budget`."""
    indptr = np.zeros(len(profiles.indptr), np.int64)
    rows = np.empty((len(indptr) - 1) * budget, np.int32)
    similarities = np.empty(len(rows), np.float32)
    count = 0
    for user in range(len(indptr) - 1):
        begin, remaining = profiles.indptr[user], budget
        weights = profiles.data[begin : profiles.indptr[user + 1]].copy()
        for _ in range(min(MAX_QUERY_TERMS, len(weights))):
            heaviest = weights.argmax()
            term, weight = profiles.indices[begin + heaviest], weights[heaviest]
            weights[heaviest] = 0
            if weight <= 0 or remaining == 0:
                break
            if term + 1 < len(postings.indptr):
                first = postings.indptr[term]
                length = min(postings.indptr[term + 1] - first, budget // 4, remaining)
                remaining -= length
                for row in postings.indices[first : first + length]:
                    if sums[row] == 0:
                        rows[count] = row
                        count += 1
                    sums[row] += weight
        for entry in range(indptr[user], count):
            similarities[entry], sums[rows[entry]] = sums[rows[entry]] * inverse_norms[rows[entry]], 0
        indptr[user + 1] = count
    return indptr, rows[:count], similarities[:count]
