"""The collaborative term of KGCR and KGCL: u_cf · i_cf."""

from typing import NamedTuple

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, Mask
from kgserve.index.components.base import Contributions, ExplanationScope, ScoreComponent
from kgserve.index.components.user_embeddings import add_learned_embeddings, compute_scales
from kgserve.index.kernels import PREFETCH_DISTANCE, compile_kernel, multiply_csr_dense, prefetch_row
from kgserve.index.query import Candidates, QueryBatch


class CfQuery(NamedTuple):
    embeddings: Floats  # [users, cf_dim]: u_cf
    scales: Floats  # [users, 1]: the normalisation factor of the sum over the seeds


def encode_cf_query(query: QueryBatch) -> CfQuery:
    sums, length = _sum_seed_embeddings(query, query.seeds), query.context.formula.cf_length
    if query.profile.seed_encoding == "item":
        scales = np.full((query.user_count, 1), length, np.float32)
    else:
        scales = compute_scales(query, query.seeds, sums, length)
    sums *= scales
    add_learned_embeddings(query, sums, slice(sums.shape[1]))
    return CfQuery(sums, scales)


def _sum_seed_embeddings(query: QueryBatch, seeds: CsrMatrix) -> Floats:
    items = query.overlay.items
    if query.profile.seed_encoding == "history":
        return multiply_csr_dense(seeds, items.cf_input)
    return multiply_csr_dense(seeds._replace(data=seeds.data * ~items.has_few_users[seeds.indices]), items.cf)


class CfComponent(ScoreComponent[CfQuery]):
    name = group = "cf"
    description = "Collaborative filtering: what users with a similar history chose, with the item's bias."

    def prepare_query(self, query: QueryBatch) -> CfQuery:
        return query.compute_once(encode_cf_query)

    def score_candidates(self, query: QueryBatch, state: CfQuery, candidates: Candidates) -> Floats:
        return _compute_dot_products(state.embeddings, query.overlay.items.cf, candidates)

    def explain_score(self, query: QueryBatch, state: CfQuery, scope: ExplanationScope) -> Contributions:
        if query.profile.seed_encoding == "item":
            return Contributions()  # a similar item is explained by its paths, not by its embeddings
        by_seed = state._replace(embeddings=_sum_seed_embeddings(query, scope.seeds) * state.scales)
        return Contributions(
            self.score_candidates(query, by_seed, scope.repeat_candidates(scope.seeds.row_count))
        )

    def has_signal(self, query: QueryBatch) -> Mask:
        if query.profile.seed_encoding == "history":
            return query.count_seeds() > 0
        return np.asarray(self.prepare_query(query).embeddings.any(axis=1))


@compile_kernel
def _compute_dot_products(users: Floats, items: Floats, candidates: Candidates) -> Floats:
    rows = candidates.rows
    scores = np.empty(len(rows), np.float32)
    for user in range(len(users)):
        for entry in range(candidates.indptr[user], candidates.indptr[user + 1]):
            prefetch_row(items, rows[min(entry + PREFETCH_DISTANCE, len(rows) - 1)])
            row, total = rows[entry], np.float32(0)
            for axis in range(items.shape[1]):
                total += users[user, axis] * items[row, axis]
            scores[entry] = total
    return scores
