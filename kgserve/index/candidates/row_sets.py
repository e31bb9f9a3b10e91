"""The generators that need no search."""

import numpy as np

from kgserve.index.candidates.proposals import NO_PROPOSALS, Proposals, Retrieval
from kgserve.index.components import COMPONENTS
from kgserve.index.components.repurchase import score_repurchases
from kgserve.index.query import QueryBatch


def propose_eligible_rows(query: QueryBatch, retrieval: Retrieval) -> Proposals:
    eligible = retrieval.eligible
    return Proposals.share_rows(eligible.row_mask.nonzero()[0], query.user_count, eligible.row_count)


def propose_changed_rows(query: QueryBatch, retrieval: Retrieval) -> Proposals:
    """Propose the overlay's rows, which are absent from the FAISS index or stale in it."""
    rows = query.overlay.changed_rows
    return Proposals.share_rows(rows, query.user_count, len(rows)) if len(rows) else NO_PROPOSALS


def propose_top_rows(query: QueryBatch, retrieval: Retrieval) -> Proposals:
    """For a profile whose first component has one score for each row as its state, whatever the user."""
    scores = query.compute_once(COMPONENTS[next(iter(query.profile.weights))].prepare_query)
    count = retrieval.k + int(np.diff(query.excluded.indptr).max())
    rows = retrieval.eligible.get_top_rows(scores, count)
    return Proposals.share_rows(rows, query.user_count, retrieval.k)


def propose_purchases(query: QueryBatch, retrieval: Retrieval) -> Proposals:
    indptr, rows, _ = query.compute_once(score_repurchases)
    return Proposals(indptr[:-1], indptr[1:], rows, int(np.diff(indptr).max()))
