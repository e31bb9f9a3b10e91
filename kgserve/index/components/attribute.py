"""The debiased attribute term of KGCR (eq. 20): (g − s_i)σ(h), with g = u·i, s_i = mean(u)·i and h = ā·i."""

from typing import NamedTuple

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, Mask
from kgserve.index.attribute_profiles import build_attribute_profiles
from kgserve.index.components.base import Contributions, ExplanationScope, ScoreComponent, WeightSearch
from kgserve.index.components.user_embeddings import add_learned_embeddings, compute_scales
from kgserve.index.kernels import PREFETCH_DISTANCE, compile_kernel, multiply_csr_dense, prefetch_row
from kgserve.index.query import Candidates, QueryBatch


class AttributeQuery(NamedTuple):
    embeddings: Floats  # [users, attribute_dim]: u − mean(u)
    gates: Floats  # [users, attribute_dim]: ā
    scales: Floats  # [users, 1]: the normalisation factor of the sum over the attributes
    frequencies: CsrMatrix  # [users, attributes]: the weight of each attribute in the history
    coefficients: CsrMatrix  # the same entries: the factor of each attribute's embedding in that sum


def encode_attribute_query(query: QueryBatch) -> AttributeQuery:
    overlay, formula = query.overlay, query.context.formula
    attributes, dimension = overlay.version.attributes, overlay.items.attribute.shape[1]
    if query.profile.seed_encoding == "item" or not dimension:
        embeddings = formula.attribute_length * multiply_csr_dense(query.seeds, overlay.items.attribute)
        no_entries = CsrMatrix.create_empty(query.user_count)
        scales = np.zeros((query.user_count, 1), np.float32)
        return AttributeQuery(embeddings, np.zeros_like(embeddings), scales, no_entries, no_entries)

    frequencies = _count_attributes(query, query.seeds)
    presence = frequencies._replace(data=np.ones_like(frequencies.data))
    user_weights = presence if formula.attributes_once else frequencies
    coefficients = user_weights._replace(data=user_weights.data * attributes.user_weight[frequencies.indices])
    embeddings = multiply_csr_dense(coefficients, attributes.embeddings)
    scales = compute_scales(query, user_weights, embeddings, formula.attribute_length)
    embeddings *= scales
    embeddings -= overlay.version.mean_user
    add_learned_embeddings(query, embeddings, slice(overlay.items.cf.shape[1], None))

    gate_weights = frequencies if formula.gate_by_frequency else presence
    gate_table = attributes.gate_embeddings if len(attributes.gate_embeddings) else attributes.embeddings
    gates = multiply_csr_dense(gate_weights, gate_table)
    gates /= np.maximum(gate_weights.sum_rows(), np.float32(1e-24))[:, None]
    return AttributeQuery(embeddings, gates, scales, frequencies, coefficients)


def _count_attributes(query: QueryBatch, seeds: CsrMatrix) -> CsrMatrix:
    overlay = query.overlay
    weighted = seeds._replace(data=seeds.data * overlay.items.link_weight[seeds.indices])
    return build_attribute_profiles(overlay, weighted, len(overlay.version.attributes.embeddings))


class AttributeComponent(ScoreComponent[AttributeQuery]):
    name = group = "attribute"
    description = "The user's preference for the item's attributes, minus the average user's."
    weight_search = WeightSearch(initial=0.7)

    def prepare_query(self, query: QueryBatch) -> AttributeQuery:
        return query.compute_once(encode_attribute_query)

    def score_candidates(self, query: QueryBatch, state: AttributeQuery, candidates: Candidates) -> Floats:
        table, gated = query.overlay.items.attribute, query.context.formula.gated
        return _compute_gated_products(state.embeddings, state.gates, table, gated, candidates)

    def explain_score(
        self, query: QueryBatch, state: AttributeQuery, scope: ExplanationScope
    ) -> Contributions:
        if not len(state.coefficients.indices):
            return Contributions()

        def score_parts(coefficients: CsrMatrix) -> Floats:
            embeddings = multiply_csr_dense(coefficients, query.overlay.version.attributes.embeddings)
            gates = state.gates.repeat(len(embeddings), axis=0)
            parts = state._replace(embeddings=embeddings * state.scales, gates=gates)
            return self.score_candidates(query, parts, scope.repeat_candidates(len(embeddings)))

        # An attribute's coefficient is divided among the seeds: by weight, or equally if it ignores weights.
        by_seed, order = _count_attributes(query, scope.seeds), state.frequencies.indices.argsort()
        entries = order[state.frequencies.indices.searchsorted(by_seed.indices, sorter=order)]
        if query.context.formula.attributes_once:
            shares = np.reciprocal(np.bincount(entries)[entries].astype(np.float32))
        else:
            shares = by_seed.data / state.frequencies.data[entries]
        return Contributions(
            score_parts(by_seed._replace(data=shares * state.coefficients.data[entries])),
            score_parts(scope.select_attributes(state.coefficients)),
        )

    def has_signal(self, query: QueryBatch) -> Mask:
        return (
            query.count_seeds(np.asarray(query.overlay.items.attribute[query.seeds.indices].any(axis=1))) > 0
        )


@compile_kernel
def _compute_gated_products(
    users: Floats, gates: Floats, items: Floats, gated: bool, candidates: Candidates
) -> Floats:
    rows = candidates.rows
    scores = np.zeros(len(rows), np.float32)
    for user in range(len(users) if items.shape[1] else 0):
        for entry in range(candidates.indptr[user], candidates.indptr[user + 1]):
            prefetch_row(items, rows[min(entry + 2 * PREFETCH_DISTANCE, len(rows) - 1)])
            row, g, h = rows[entry], np.float32(0), np.float32(0)
            for axis in range(items.shape[1]):
                g += users[user, axis] * items[row, axis]
                h += gates[user, axis] * items[row, axis]
            scores[entry] = g / (np.float32(1) + np.exp(-h)) if gated else g
    return scores
