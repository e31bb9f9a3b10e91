"""Choosing the FAISS index and the candidate counts that retrieve enough of the exact top 20."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import expit

from kgserve.index.arrays import Rows
from kgserve.index.candidates.embeddings import attach_exact_index, build_item_vectors, build_ivf_index
from kgserve.index.candidates.exact_index import select_faiss_device
from kgserve.index.candidates.proposals import EXACT_ROW_LIMIT
from kgserve.index.components.attribute import encode_attribute_query
from kgserve.index.events import EventBatch
from kgserve.index.manifest import SearchConfig
from kgserve.index.version import Version
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.evaluation.metrics import K
from kgserve.trainer.evaluation.ranking import DatasetRecommender

IndexType = Literal["codes", "vectors", "exact"]
"""An IVF index of 4-bit codes or of whole vectors, or an `ExactIndex`, which cannot be published."""

TARGET_RECALL, REALTIME_TARGET_RECALL = 0.993, 0.985
"""A real-time score sums many weak components, so its last percent needs far more candidates."""
MIN_REALTIME_CANDIDATES = 160
"""More than calibration may find necessary, because trends drift away from the index after training."""
GROWTH_FACTOR, MAX_CANDIDATES = 1.3, 2048
CODES_PER_ROW = 120
"""The approximate number of index codes that are scanned in the time that scoring one row takes."""


def add_index(version: Version, device: str = "cpu", index_type: IndexType | None = None) -> Version:
    """Return the version with an uncalibrated, generous search, if it is too large to be scored exactly.

    The default `index_type` is the fastest for validation: exact if FAISS can use `device`'s GPU, else codes.
    """
    if version.manifest.row_count <= EXACT_ROW_LIMIT:
        return version
    search = SearchConfig(
        index="popular",
        candidate_count=128,
        knn_candidate_count=128,
        realtime_candidate_count=128,
        typical_gate=0.6,
    )
    version = replace(version, faiss_index=None).replace_manifest(search=search)
    if not version.items.cf.shape[1]:
        return version
    device = select_faiss_device(device)
    if index_type == "exact" or (index_type is None and device == "cuda"):
        return attach_exact_index(version, device)
    vectors, scales = build_item_vectors(version)
    index, description = build_ivf_index(vectors, device, compressed=index_type != "vectors")
    search = search.model_copy(
        update={"index": description, "scales": scales, "nprobe": min(index.nlist, 48)}
    )
    return replace(version, faiss_index=index).replace_manifest(search=search)


def calibrate_search(version: Version, data: Dataset, events: EventBatch, device: str) -> Version:
    """Add the cheapest search that retrieves TARGET_RECALL of the exact top K of the users of `events`.

    It tries compressed codes, then whole vectors. If neither suffices, every row is scored.
    """
    if version.manifest.row_count <= EXACT_ROW_LIMIT:
        return version
    exact_recommender = DatasetRecommender(version, data)
    exact_lists = _rank_all_rows(exact_recommender, data, events, SearchConfig())
    typical_gate = 1.0
    if version.manifest.formula.gated:
        key_events = events.replace_items(data.row_keys[events.events.items])
        query = exact_recommender.recommender.build_query(
            "personal", key_events, np.zeros(events.user_count, np.int64)
        )
        gates = np.einsum(
            "ud,ukd->uk", encode_attribute_query(query).gates, version.items.attribute[exact_lists]
        )
        typical_gate = float(np.median(expit(gates)))

    def calibrate_index(indexed: Version) -> SearchConfig | None:
        recommender = DatasetRecommender(indexed, data)

        def measure_search(counts: dict[str, int]) -> SearchConfig:
            search = indexed.manifest.search.model_copy(update={**counts, "typical_gate": typical_gate})
            lists = _rank_all_rows(recommender, data, events, search)
            recall = float((exact_lists[:, :, None] == lists[:, None]).any(axis=2).mean())
            return search.model_copy(update={"recall": recall})

        nlist = indexed.faiss_index.nlist if indexed.faiss_index else 1
        counts = {"candidate_count": K + 4, "knn_candidate_count": K + 4, "nprobe": min(8, nlist)}
        if is_realtime := recommender.recommender.is_realtime:
            counts["realtime_candidate_count"] = MIN_REALTIME_CANDIDATES
        return _raise_counts(
            measure_search,
            counts,
            nlist,
            version.manifest.row_count / nlist / CODES_PER_ROW,
            REALTIME_TARGET_RECALL if is_realtime else TARGET_RECALL,
        )

    for index_type in ("codes", "vectors"):
        indexed = add_index(version, device, index_type)
        if search := calibrate_index(indexed):
            return indexed.replace_manifest(search=search)
    return version


def _rank_all_rows(
    recommender: DatasetRecommender, data: Dataset, events: EventBatch, search: SearchConfig
) -> Rows:
    row_mask = np.ones(data.shape[1], np.bool_)
    return recommender.recommend_rows(events, K, row_mask=row_mask, search=search, exclude_history=True).items


def _raise_counts(
    measure_search: Callable[[dict[str, int]], SearchConfig],
    counts: dict[str, int],
    nlist: int,
    probe_cost: float,
    target_recall: float,
) -> SearchConfig | None:
    """Greedily raise the count that gains most recall for its cost. Return None if all reach their limits."""
    limits = dict.fromkeys(counts, MAX_CANDIDATES) | {"nprobe": nlist}
    costs = dict.fromkeys(counts, 1.0) | {"nprobe": probe_cost}
    search = measure_search(counts)
    # Only the most promising step is measured. Earlier gains are inflated, as the counts help each other.
    gains = dict.fromkeys(counts, np.inf)
    trials: dict[str, tuple[int, SearchConfig]] = {}
    while search.recall < target_recall:
        gains = {name: gain for name, gain in gains.items() if counts[name] < limits[name]}
        if not gains:
            return None
        name = max(gains, key=gains.__getitem__)
        if name in trials:
            counts[name], search = trials[name]
            trials.clear()
            gains = {name: gain * GROWTH_FACTOR for name, gain in gains.items()}
        else:
            raised_count = min(int(GROWTH_FACTOR * counts[name]) + 1, limits[name])
            trials[name] = raised_count, measure_search(counts | {name: raised_count})
            gains[name] = (trials[name][1].recall - search.recall + 1e-4) / (
                costs[name] * (raised_count - counts[name])
            )
    return search
