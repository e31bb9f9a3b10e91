"""Exact inner-product search with FAISS's flat indexes, on the CPU or a GPU."""

from functools import cache
from threading import Lock
from typing import Any

import faiss
import numpy as np

from kgserve.index.arrays import Floats, Ints, Mask

MAX_GPU_DEPTH = 2048
"""FAISS's limit on the number of results per query on a GPU."""
GPU_SCRATCH_BYTES = 512 << 20
_gpu_lock = Lock()  # GPU indexes that share resources are not thread-safe


def select_faiss_device(device: str) -> str:
    """Return cuda if `device` is not cpu and FAISS can use a GPU, else cpu. cpu initializes no driver."""
    return "cuda" if device != "cpu" and faiss.get_num_gpus() else "cpu"


@cache
def _get_gpu_resources() -> Any:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(GPU_SCRATCH_BYTES)
    return resources


def create_flat_index(dimension: int, device: str) -> Any:
    """Return an empty inner-product index on `device`, which is cpu or cuda."""
    if device == "cuda":
        return faiss.GpuIndexFlatIP(_get_gpu_resources(), dimension)
    return faiss.IndexFlatIP(dimension)


class ExactIndex:
    """A thread-safe flat index on `device`. Searches beyond a GPU index's limits run on the CPU."""

    def __init__(self, vectors: Floats, device: str) -> None:
        self._vectors, self._index = vectors, create_flat_index(vectors.shape[1], device)
        self._index.add(vectors)

    def search_rows(self, queries: Floats, depth: int, row_mask: Mask | None = None) -> Ints:
        """Return each query's best `depth` rows in `row_mask`, in descending order and padded with -1."""
        # A GPU index has no id selector, so the search is deeper and its results are filtered.
        ratio = 1 if row_mask is None else 2 * len(row_mask) / max(int(row_mask.sum()), 1)
        if (unfiltered_depth := int(ratio * depth)) > MAX_GPU_DEPTH:
            return self._search_on_cpu(queries, depth, row_mask)
        with _gpu_lock:
            rows: Ints = self._index.search(queries, unfiltered_depth)[1]
        if row_mask is None:
            return rows
        rows[~row_mask[rows]] = -1
        rows = np.take_along_axis(rows, np.argsort(rows < 0, axis=1, kind="stable")[:, :depth], axis=1)
        if (is_short := rows[:, -1] < 0).any():
            rows[is_short] = self._search_on_cpu(queries[is_short], depth, row_mask)
        return rows

    def _search_on_cpu(self, queries: Floats, depth: int, row_mask: Mask | None) -> Ints:
        vectors = self._vectors if row_mask is None else self._vectors[row_mask]
        rows: Ints = faiss.knn(queries, vectors, depth, faiss.METRIC_INNER_PRODUCT)[1]
        return rows if row_mask is None else np.append(np.flatnonzero(row_mask), -1)[rows]
