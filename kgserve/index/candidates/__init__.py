"""Candidate generators. Each proposes rows, and `append_candidates` keeps the eligible, distinct ones."""

from collections.abc import Callable

from kgserve.index.candidates.embeddings import propose_nearest_embeddings
from kgserve.index.candidates.neighbours import propose_neighbours
from kgserve.index.candidates.proposals import Proposals, Retrieval
from kgserve.index.candidates.realtime import propose_transitions, propose_trending_rows
from kgserve.index.candidates.row_sets import (
    propose_changed_rows,
    propose_eligible_rows,
    propose_purchases,
    propose_top_rows,
)
from kgserve.index.candidates.text import propose_similar_texts
from kgserve.index.query import QueryBatch

CandidateGenerator = Callable[[QueryBatch, Retrieval], Proposals]

APPROXIMATE_GENERATORS: tuple[CandidateGenerator, ...] = (
    propose_nearest_embeddings,
    propose_similar_texts,
    propose_changed_rows,
    propose_neighbours,
    propose_transitions,
    propose_trending_rows,
)
EXACT_GENERATORS: tuple[CandidateGenerator, ...] = (propose_eligible_rows,)
# These are exact for their source, so they need no fallback.
GENERATORS_BY_SOURCE: dict[str, tuple[CandidateGenerator, ...]] = {
    **dict.fromkeys(("popular", "trending", "latest"), (propose_top_rows,)),
    "again": (propose_purchases,),
}
