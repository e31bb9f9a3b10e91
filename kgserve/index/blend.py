"""The blend stage: the weighted sum of the components' scores, and the top k."""

from functools import cache
from typing import NamedTuple

import numpy as np

from kgserve.index.arrays import Floats, Ints, Rows
from kgserve.index.components import COMPONENTS, REQUIRED_GROUPS
from kgserve.index.kernels import compile_kernel, replace_heap_root
from kgserve.index.query import Candidates, QueryBatch


class ScoredRows(NamedTuple):
    """Rows with their scores. After `select_top_rows` the leading axes are [users, k]."""

    rows: Rows  # -1 is padding
    scores: Floats
    component_scores: Floats  # weighted; the last axis follows `get_component_names`


def get_component_names(query: QueryBatch) -> tuple[str, ...]:
    return tuple(name for name, weight in query.profile.weights.items() if weight)


def score_candidates(query: QueryBatch, candidates: Candidates) -> ScoredRows:
    names = get_component_names(query)
    weighted_scores = np.empty((len(names), len(candidates.rows)), np.float32)
    for name, output in zip(names, weighted_scores, strict=True):
        component = COMPONENTS[name]
        scores = component.score_candidates(query, query.compute_once(component.prepare_query), candidates)
        np.multiply(scores, np.float32(query.profile.weights[name]), out=output)
    return ScoredRows(candidates.rows, _sum_components(weighted_scores), weighted_scores.T)


def select_top_rows(scored: ScoredRows, indptr: Ints, k: int, item_keys: Rows) -> ScoredRows:
    """Select each user's `k` highest scores, descending. The lower of `item_keys` wins a tie."""
    return ScoredRows(
        *_select_top_k(scored.rows, scored.scores, scored.component_scores.T, indptr, k, item_keys)
    )


@cache
def build_group_matrix(component_names: tuple[str, ...]) -> tuple[tuple[str, ...], Floats]:
    """Return the keys of the `components` object, and the [components, keys] matrix that sums into them."""
    component_groups = [COMPONENTS[name].group for name in component_names]
    groups = tuple(dict.fromkeys([*REQUIRED_GROUPS, *component_groups]))
    return groups, np.equal.outer(component_groups, groups).astype(np.float32)


@compile_kernel
def _sum_components(weighted_scores: Floats) -> Floats:
    """Sum in 64 bits, so that a score does not depend on the order of the additions."""
    totals = np.zeros(weighted_scores.shape[1], np.float64)
    for component in range(len(weighted_scores)):
        for entry in range(len(totals)):
            totals[entry] += weighted_scores[component, entry]
    return totals.astype(np.float32)


@compile_kernel
def _select_top_k(
    rows: Rows, scores: Floats, component_scores: Floats, indptr: Ints, k: int, item_keys: Rows
) -> tuple[Rows, Floats, Floats]:
    user_count, component_count = len(indptr) - 1, len(component_scores)
    top_rows, top_scores = np.full((user_count, k), -1, np.int32), np.zeros((user_count, k), np.float32)
    top_components = np.zeros((user_count, k, component_count), np.float32)
    # A label has the item key in its high bits, for ties, and the candidate's index in its low bits.
    heap_scores, heap_labels = np.empty(k, np.float32), np.empty(k, np.int64)
    for user in range(user_count if k else 0):
        heap_scores[:], heap_labels[:] = -np.inf, -1
        for entry in range(indptr[user], indptr[user + 1]):
            if scores[entry] >= heap_scores[0]:
                label = np.int64(item_keys[rows[entry]]) << 32 | entry
                if scores[entry] > heap_scores[0] or label < heap_labels[0]:
                    replace_heap_root(heap_scores, heap_labels, scores[entry], label)
        for rank in range(k - 1, -1, -1):
            if heap_labels[0] >= 0:
                entry = heap_labels[0] & 0xFFFFFFFF
                top_rows[user, rank], top_scores[user, rank] = rows[entry], scores[entry]
                for component in range(component_count):
                    top_components[user, rank, component] = component_scores[component, entry]
            replace_heap_root(heap_scores, heap_labels, np.float32(np.inf), np.int64(-1))
    return top_rows, top_scores, top_components
