"""Explanations: the seeds and shared attributes that contribute most to a score."""

from typing import NamedTuple

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, Rows, expand_indptr
from kgserve.index.attribute_profiles import build_attribute_profiles
from kgserve.index.blend import get_component_names
from kgserve.index.components import COMPONENTS
from kgserve.index.components.base import ExplanationScope
from kgserve.index.query import QueryBatch
from kgserve.index.text import TOKEN_RELATION, get_term_weights

MAX_REASONS = 5
MAX_TOKEN_REASONS = 2
MIN_TOKEN_WEIGHT = 2
"""A token with a lower term weight, such as "the", is not shown as a reason."""
TOKEN_LABEL = "text"


class RowExplanation(NamedTuple):
    seeds: list[tuple[int, float]]  # row, contribution
    attributes: list[tuple[str, str, float]]  # relation, entity, contribution


def explain_rows(query: QueryBatch, rows: Rows, limit: int = MAX_REASONS) -> list[RowExplanation]:
    """Sum the components' contributions for a single-user query, and return the largest positive ones."""
    if not len(rows):
        return []
    overlay, seeds = query.overlay, query.seeds.select_entries(query.seeds.data > 0)
    attribute_count = len(overlay.knn_weights)
    row_links = build_attribute_profiles(
        overlay, CsrMatrix.from_indices(np.arange(len(rows) + 1), rows), attribute_count
    )
    attributes = np.intersect1d(
        row_links.indices, build_attribute_profiles(overlay, seeds, attribute_count).indices
    )
    scope = ExplanationScope(rows, seeds.split_entries(), attributes)

    by_seed = np.zeros((len(seeds.indices), len(rows)), np.float32)
    by_attribute = np.zeros((len(attributes), len(rows)), np.float32)
    for name in get_component_names(query):
        component = COMPONENTS[name]
        contributions = component.explain_score(query, query.compute_once(component.prepare_query), scope)
        for totals, parts in zip((by_seed, by_attribute), contributions, strict=True):
            if parts is not None:
                totals += query.profile.weights[name] * parts.reshape(totals.shape)

    # An item is not a reason for itself, and an attribute is a reason only for the items that have it.
    by_seed *= seeds.indices[:, None] != rows
    shared_links = row_links.select_entries(np.isin(row_links.indices, attributes))
    is_shared = np.zeros(by_attribute.shape, np.bool_)
    is_shared[attributes.searchsorted(shared_links.indices), expand_indptr(shared_links.indptr)] = True
    names = {index: overlay.get_attribute_name(index) for index in attributes.tolist()}
    is_token = np.array([relation == TOKEN_RELATION for relation, _ in names.values()], np.bool_)
    by_attribute *= is_shared
    by_attribute[is_token] = _limit_tokens(query, attributes[is_token], by_attribute[is_token])
    return [
        RowExplanation(
            top_seeds,
            [(names[index][0] or TOKEN_LABEL, names[index][1], value) for index, value in top_attributes],
        )
        for top_seeds, top_attributes in zip(
            _select_largest(by_seed, seeds.indices, limit),
            _select_largest(by_attribute, attributes, limit),
            strict=True,
        )
    ]


def _limit_tokens(query: QueryBatch, tokens: Rows, contributions: Floats) -> Floats:
    """Keep the largest [tokens, rows] `contributions` of informative tokens in each column."""
    term_weights = query.overlay.version.attributes.term_weight
    weights = get_term_weights(term_weights, tokens, query.context.formula.new_term_weight)
    informative = contributions * (weights >= MIN_TOKEN_WEIGHT)[:, None]
    ranks = np.argsort(-informative, axis=0, kind="stable").argsort(axis=0)
    return np.asarray(informative * (ranks < MAX_TOKEN_REASONS), np.float32)


def _select_largest(contributions: Floats, labels: Rows, limit: int) -> list[list[tuple[int, float]]]:
    """Return, for each column, the labels and values of its `limit` largest positive entries."""
    order = np.argsort(-contributions.T, axis=1, kind="stable")[:, :limit]
    values = np.take_along_axis(contributions.T, order, axis=1)
    return [
        [(label, value) for label, value in zip(*column, strict=True) if value > 0]
        for column in zip(labels[order].tolist(), values.tolist(), strict=True)
    ]
