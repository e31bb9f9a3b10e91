"""Candidates from a FAISS index over the concatenated item embeddings.

KGCR's score is not an inner product, but its gate varies little among the top items. So the index is
searched with `[u_cf, c·(u − mean(u)), 1]` against `[i_cf, i, prior]`, where `c` is a typical gate.
"""

from dataclasses import replace
from typing import Any

import faiss
import numpy as np

from kgserve.index.arrays import Floats, Ints, Mask, build_indptr
from kgserve.index.candidates.exact_index import ExactIndex, create_flat_index
from kgserve.index.candidates.proposals import Proposals, Retrieval
from kgserve.index.components.attribute import encode_attribute_query
from kgserve.index.components.cf import encode_cf_query
from kgserve.index.manifest import SearchConfig
from kgserve.index.query import QueryBatch
from kgserve.index.version import Version

RESERVOIR_SCAN = 11
"""FAISS's fast-scan implementation for one query at a time, which is 20% faster here than its default."""
MIN_UNCALIBRATED_SCAN = 60_000
"""`nprobe` is calibrated on unfiltered personal lists. A filtered or item-to-item search may need other
inverted lists, so it scans at least this many rows."""
MIN_EXCLUSION_MARGIN = 32
MIN_SCALE = 1e-6
"""A query is divided by the scales, so a component with weight 0 still needs a positive one."""


def build_item_vectors(version: Version) -> tuple[Floats, tuple[float, float]]:
    """Return the centred vectors to index, and the factors of i_cf and i in them."""
    items, formula = version.items, version.manifest.formula
    # k-means follows the score only if each embedding is scaled to the length of its part of the query.
    weights = version.manifest.lists["personal"].weights
    cf_length, attribute_length = (
        formula.cf_length * weights["cf"] / weights["item_bias"],
        formula.attribute_length * weights["attribute"] / weights["item_bias"],
    )
    cf_scale = max(cf_length, MIN_SCALE)
    scales = cf_scale, max(attribute_length / 2, cf_scale / 100)
    vectors = _concatenate_vectors(scales[0] * items.cf, scales[1] * items.attribute, version.prior_scores)
    vectors -= vectors.mean(axis=0)
    return vectors, scales


def build_ivf_index(vectors: Floats, device: str, *, compressed: bool) -> tuple[Any, str]:
    """Return a CPU index of 4-bit codes or whole vectors, and its description. k-means uses `device`."""
    row_count, dimension = vectors.shape
    description = f"IVF{int(row_count**0.5)}," + (f"PQ{dimension // 2}x4fs" if compressed else "Flat")
    index: Any = faiss.index_factory(dimension, description, faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid = 64
    index.clustering_index = _clustering_index = create_flat_index(dimension, device)  # keeps it alive
    if compressed:
        index.implem = RESERVOIR_SCAN
    index.train(vectors)
    index.clustering_index = None
    index.add(vectors)
    return index, description


def attach_exact_index(version: Version, device: str) -> Version:
    """Return the version with an `ExactIndex` on `device`, and its candidate counts. It cannot be saved."""
    vectors, scales = build_item_vectors(version)
    search = version.manifest.search.model_copy(update={"index": "Flat", "scales": scales})
    return replace(version, faiss_index=ExactIndex(vectors, device)).replace_manifest(search=search)


def propose_nearest_embeddings(query: QueryBatch, retrieval: Retrieval) -> Proposals:
    version, eligible = query.overlay.version, retrieval.eligible
    limit = retrieval.search.candidate_count + retrieval.extra_count
    # Excluded rows can fill the results, so each user's search is deeper by a power of two that covers
    # them. The depth is independent of the other users of the batch.
    excluded_counts = query.excluded.indptr[1:] - query.excluded.indptr[:-1]
    depths = limit + (
        MIN_EXCLUSION_MARGIN << np.frexp(excluded_counts // MIN_EXCLUSION_MARGIN)[1].astype(np.int64)
    )
    if version.faiss_index is None:
        # Without embeddings, the formula ranks by the prior alone.
        rows = eligible.get_top_rows(version.prior_scores, int(depths.max()))
        return Proposals.share_rows(rows, query.user_count, limit)

    vectors = _build_query_vectors(query, retrieval.search)
    row_mask = None if eligible.row_count > 0.9 * len(eligible.row_mask) else eligible.row_mask
    indptr = build_indptr(depths)
    results = np.empty(indptr[-1], np.int32)
    # Callers provide the threads. By default every search would start one for each core.
    faiss.omp_set_num_threads(1)
    for depth in set(depths.tolist()):
        is_selected = depths == depth
        found_rows = _search_index(query, retrieval.search, vectors[is_selected], depth, row_mask)
        results[is_selected.repeat(depths)] = found_rows.ravel()
    return Proposals(indptr[:-1], indptr[1:], results, limit)


def _build_query_vectors(query: QueryBatch, search: SearchConfig) -> Floats:
    weights = query.profile.weights
    cf_factor = weights.get("cf", 0) / search.scales[0]
    attribute_factor = weights.get("attribute", 0) * search.typical_gate / search.scales[1]
    return _concatenate_vectors(
        cf_factor * query.compute_once(encode_cf_query).embeddings,
        attribute_factor * query.compute_once(encode_attribute_query).embeddings,
        weights.get("item_bias", 0),
    )


def _search_index(
    query: QueryBatch, search: SearchConfig, vectors: Floats, depth: int, row_mask: Mask | None
) -> Ints:
    """Return [users, depth] rows padded with -1, restricted to `row_mask` if it is given."""
    index, parameters = query.overlay.version.faiss_index, faiss.SearchParametersIVF()
    if isinstance(index, ExactIndex):
        return index.search_rows(vectors, depth, row_mask)
    depth_ratio = depth / (search.candidate_count + MIN_EXCLUSION_MARGIN)
    nprobe = max(int(search.nprobe * depth_ratio**0.5), search.nprobe)
    if row_mask is not None:
        bitmap = np.packbits(row_mask, bitorder="little")
        # The local variables keep the selector and its bitmap alive during the search.
        parameters.sel = _selector = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))
        nprobe = nprobe * len(row_mask) // int(np.count_nonzero(row_mask))
    if row_mask is not None or query.profile.seed_encoding == "item":
        nprobe = max(nprobe, index.nlist * MIN_UNCALIBRATED_SCAN // index.ntotal)
    parameters.nprobe = nprobe
    rows: Ints = index.search(vectors, depth, params=parameters)[1]
    return rows


def _concatenate_vectors(cf: Floats, attribute: Floats, prior: Floats | float) -> Floats:
    # A 4-bit code covers two coordinates and FAISS scans codes in pairs, so the dimension is a multiple of 4.
    dimension = cf.shape[1] + attribute.shape[1]
    vectors = np.zeros((len(cf), (dimension + 4) // 4 * 4), np.float32)
    vectors[:, : cf.shape[1]], vectors[:, cf.shape[1] : dimension], vectors[:, -1] = cf, attribute, prior
    return vectors
