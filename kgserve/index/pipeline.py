"""The stages of the ranking pipeline that work on model rows: candidates, components and blend.

`Recommender` runs the stages before them (history, query, eligibility) and after them (rules, diversity).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kgserve.index.arrays import Ints, build_indptr
from kgserve.index.blend import ScoredRows, get_component_names, score_candidates, select_top_rows
from kgserve.index.candidates import (
    APPROXIMATE_GENERATORS,
    EXACT_GENERATORS,
    GENERATORS_BY_SOURCE,
    CandidateGenerator,
)
from kgserve.index.candidates.proposals import EXACT_ROW_LIMIT, Retrieval, append_candidates
from kgserve.index.components import COMPONENTS
from kgserve.index.manifest import ListProfile
from kgserve.index.query import Candidates, QueryBatch
from kgserve.index.requests import Source

MODEL_FREE_PROFILES = {
    "popular": ListProfile(weights={"popularity": 1}, log_odds_scale=0),
    "trending": ListProfile(weights={"trending": 1}, log_odds_scale=0),
    "latest": ListProfile(weights={"recency": 1}, log_odds_scale=0),
    "again": ListProfile(weights={"repurchase": 1}, log_odds_scale=0),
}
MAX_EXACT_CANDIDATES = 250_000
"""The number of (user, row) pairs that are scored exactly at once, which bounds memory."""


class QueryPartition(NamedTuple):
    source: Source
    users: Ints  # indices in the original batch
    query: QueryBatch

    def select_user(self, user: int) -> "QueryPartition":
        users = np.array([user])
        return QueryPartition(self.source, self.users[users], self.query.select_users(users))


def partition_queries(query: QueryBatch, source: Source) -> Iterator[QueryPartition]:
    """Separate the users whom `source` can rank for from those who fall back to popular items."""
    has_signal = np.zeros(query.user_count, np.bool_)
    for name in get_component_names(query):
        has_signal |= COMPONENTS[name].has_signal(query)
        if has_signal.all():
            break
    if len(users := has_signal.nonzero()[0]):
        yield QueryPartition(source, users, query.select_users(users))
    if len(users := (~has_signal).nonzero()[0]):
        fallback = replace(query.select_users(users), profile=MODEL_FREE_PROFILES["popular"])
        yield QueryPartition("popular", users, fallback)


def rank_queries(query: QueryBatch, source: Source, retrieval: Retrieval) -> ScoredRows:
    """Return each user's top k eligible rows. A list is shorter only if no more rows are eligible."""
    if retrieval.tiers and source != "again":
        return _rank_tiers(query, source, retrieval)
    if source in GENERATORS_BY_SOURCE:
        return _rank_candidates(query, GENERATORS_BY_SOURCE[source], retrieval)
    if not retrieval.is_approximate:
        return _rank_exactly(query, retrieval)
    ranked = _rank_candidates(query, APPROXIMATE_GENERATORS, retrieval)
    if retrieval.k and len(short_users := (ranked.rows[:, -1] < 0).nonzero()[0]):
        for array, exact_array in zip(
            ranked, _rank_exactly(query.select_users(short_users), retrieval), strict=True
        ):
            array[short_users] = exact_array
    return ranked


def _rank_tiers(query: QueryBatch, source: Source, retrieval: Retrieval) -> ScoredRows:
    """Candidate generators ignore boosts, so each tier of equally boosted rows is retrieved separately."""
    if retrieval.eligible.row_count <= EXACT_ROW_LIMIT:
        return _rank_exactly(query, retrieval)
    rankings = [
        rank_queries(query, source, retrieval._replace(eligible=tier, tiers=())) for tier in retrieval.tiers
    ]
    merged = ScoredRows(*(np.concatenate(arrays, axis=1) for arrays in zip(*rankings, strict=True)))
    is_found = merged.rows >= 0
    scored = ScoredRows(
        merged.rows[is_found], merged.scores[is_found], np.asfortranarray(merged.component_scores[is_found])
    )
    return select_top_rows(
        scored, build_indptr(is_found.sum(axis=1)), retrieval.k, retrieval.eligible.item_keys
    )


def _rank_exactly(query: QueryBatch, retrieval: Retrieval) -> ScoredRows:
    chunk_size = max(MAX_EXACT_CANDIDATES // max(retrieval.eligible.row_count, 1), 1)
    users = np.arange(query.user_count)
    chunks = [
        _rank_candidates(query.select_users(users[begin : begin + chunk_size]), EXACT_GENERATORS, retrieval)
        for begin in range(0, len(users), chunk_size)
    ]
    return chunks[0] if len(chunks) == 1 else ScoredRows(*map(np.concatenate, zip(*chunks, strict=True)))


def _rank_candidates(
    query: QueryBatch, generators: Sequence[CandidateGenerator], retrieval: Retrieval
) -> ScoredRows:
    candidates = Candidates(np.zeros(query.user_count + 1, np.int64), np.empty(0, np.int32))
    for generator in generators:
        candidates = append_candidates(candidates, generator(query, retrieval), query, retrieval.eligible)
    scored = score_candidates(query, candidates)
    return select_top_rows(scored, candidates.indptr, retrieval.k, retrieval.eligible.item_keys)
