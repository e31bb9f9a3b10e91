"""Attribute profiles: for each user, the attributes of the seed items with their summed weights."""

from typing import NamedTuple

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Rows
from kgserve.index.kernels import (
    PREFETCH_DISTANCE,
    compile_kernel,
    get_scratch_array,
    prefetch_row,
    raise_to_power,
)
from kgserve.index.overlay import Overlay
from kgserve.index.query import Candidates


class ProfileQuery(NamedTuple):
    profiles: CsrMatrix  # [users, attributes]
    normalizers: Floats
    exponent: float


def score_profiles(
    overlay: Overlay, state: ProfileQuery, candidates: Candidates, target_weights: Floats
) -> Floats:
    """Compute (sum of the profile over a row's links · target weight / normaliser) ** exponent."""
    dense_profile = get_scratch_array(len(overlay.knn_weights), np.float32)
    return _sum_shared_attributes(
        state, candidates, overlay.items.link_spans, overlay.links, target_weights, dense_profile
    )


def build_attribute_profiles(overlay: Overlay, seeds: CsrMatrix, attribute_count: int) -> CsrMatrix:
    """Multiply [users, rows] `seeds` by the link matrix, for the first `attribute_count` attributes."""
    sums = get_scratch_array(attribute_count, np.float32)
    return CsrMatrix(*_sum_links(seeds, overlay.items.link_spans, overlay.links, attribute_count, sums))


@compile_kernel
def _sum_links(
    seeds: CsrMatrix, link_spans: Ints, links: Rows, attribute_count: int, sums: Floats
) -> tuple[Ints, Rows, Floats]:
    capacity = 0
    for entry, row in enumerate(seeds.indices):
        capacity += (link_spans[row, 2] - link_spans[row, 0]) * (seeds.data[entry] > 0)
    indptr = np.zeros(len(seeds.indptr), np.int64)
    attributes, weights = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    count = 0
    for user in range(len(indptr) - 1):
        for entry in range(seeds.indptr[user], seeds.indptr[user + 1]):
            row, weight = seeds.indices[entry], seeds.data[entry]
            if weight <= 0:
                continue
            for link in range(link_spans[row, 0], link_spans[row, 2]):
                attribute = links[link]
                if attribute < attribute_count:
                    if sums[attribute] == 0:
                        attributes[count] = attribute
                        count += 1
                    sums[attribute] += weight
        for entry in range(indptr[user], count):
            weights[entry], sums[attributes[entry]] = sums[attributes[entry]], 0
        indptr[user + 1] = count
    return indptr, attributes[:count], weights[:count]


@compile_kernel
def _sum_shared_attributes(
    state: ProfileQuery,
    candidates: Candidates,
    link_spans: Ints,
    links: Rows,
    target_weights: Floats,
    dense_profile: Floats,
) -> Floats:
    profiles, rows = state.profiles, candidates.rows
    scores = np.empty(len(rows), np.float32)
    for user in range(len(state.normalizers)):
        for entry in range(profiles.indptr[user], profiles.indptr[user + 1]):
            dense_profile[profiles.indices[entry]] = profiles.data[entry]
        for entry in range(candidates.indptr[user], candidates.indptr[user + 1]):
            distant_row = rows[min(entry + 4 * PREFETCH_DISTANCE, len(rows) - 1)]
            prefetch_row(link_spans, distant_row)
            prefetch_row(target_weights, distant_row)
            prefetch_row(links, link_spans[rows[min(entry + 2 * PREFETCH_DISTANCE, len(rows) - 1)], 0])
            row, total = rows[entry], np.float32(0)
            for link in range(link_spans[row, 0], link_spans[row, 2]):
                total += dense_profile[np.uint32(links[link])]
            scores[entry] = raise_to_power(
                total * (target_weights[row] / state.normalizers[user]), state.exponent
            )
        for entry in range(profiles.indptr[user], profiles.indptr[user + 1]):
            dense_profile[profiles.indices[entry]] = 0
    return scores
