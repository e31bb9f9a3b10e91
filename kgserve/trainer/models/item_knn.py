"""Top-k item-item similarities from co-occurrence in users, orders or attributes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp

from kgserve.index.arrays import CsrMatrix, Floats, Ints
from kgserve.index.kernels import compile_kernel
from kgserve.trainer.data.sparse import scale_matrix

BLOCK_ROWS = 1024
"""The number of item rows in one task of the thread pool."""


def compute_item_knn(
    matrix: Any, feature_weights: Floats, source_factors: Floats, target_factors: Floats, neighbour_count: int
) -> CsrMatrix:
    """Return the `neighbour_count` largest off-diagonal entries of each row of S, in descending order.

    S = diag(source_factors) · matrixᵀ · diag(feature_weights) · matrix · diag(target_factors), where
    `matrix` is [features, rows] and a feature is a user, an order or an attribute. S is never
    materialized: each row is accumulated and pruned in turn.
    """
    row_count = matrix.shape[1]
    item_features = scale_matrix(matrix.T.tocsr(), source_factors, feature_weights).copy()
    item_features.eliminate_zeros()
    left = CsrMatrix.from_scipy(item_features)
    right = CsrMatrix.from_scipy(scale_matrix(matrix, np.ones_like(feature_weights), target_factors))

    def compute_block(first_row: int) -> Any:
        shape = min(BLOCK_ROWS, row_count - first_row), min(neighbour_count, row_count)
        entries = np.zeros(shape, np.int64)
        _multiply_top_k(left, right, first_row, entries)
        entries.sort()
        entries = entries[:, ::-1]
        indptr = np.append(0, np.count_nonzero(entries, axis=1).cumsum())
        nonzero_entries = entries[entries > 0]
        weights = (nonzero_entries >> 32).astype(np.int32).view(np.float32)
        return sp.csr_array((weights, nonzero_entries.astype(np.int32), indptr), (shape[0], row_count))

    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
        blocks = list(pool.map(compute_block, range(0, row_count, BLOCK_ROWS)))
    return CsrMatrix.from_scipy(sp.vstack(blocks, format="csr"))


@compile_kernel
def _multiply_top_k(left: CsrMatrix, right: CsrMatrix, first_row: int, entries: Ints) -> None:
    """Fill `entries` [block rows, k] with the k largest entries of each row of left · right.

    An entry packs a weight's bits above its column index, because positive floats sort as their bits do.
    """
    size, k = len(left.indptr), entries.shape[1]
    sums, visited, packed = np.zeros(size, np.float32), np.empty(size, np.uint32), np.empty(size, np.int64)
    bits = sums.view(np.int32)
    for offset in range(len(entries)):
        row, count = first_row + offset, 0
        for left_entry in range(left.indptr[row], left.indptr[row + 1]):
            feature, weight = left.indices[left_entry], left.data[left_entry]
            for entry in range(np.uint64(right.indptr[feature]), np.uint64(right.indptr[feature + 1])):
                column = np.uint32(right.indices[entry])
                visited[count] = column
                count += sums[column] == 0
                sums[column] += max(weight * right.data[entry], np.float32(1e-30))
        sums[row] = 0
        for index, column in enumerate(visited[:count]):
            packed[index] = np.int64(bits[column]) << 32 | column if bits[column] else 0
            sums[column] = 0
        _partition_top_k(packed[:count], k)
        entries[offset, : min(count, k)] = packed[: min(count, k)]


@compile_kernel
def _partition_top_k(values: Ints, k: int) -> None:
    """Move the `k` largest values to the front. Branchless quickselect is much faster than a heap."""
    low, high = 0, len(values)
    while low < k < high:
        middle = (low + high) // 2
        pivot, values[middle] = values[middle], values[high - 1]
        split = low
        for index in range(low, high - 1):
            value, values[index] = values[index], values[split]
            values[split] = value
            split += value > pivot
        values[high - 1], values[split] = values[split], pivot
        low, high = (split + 1, high) if split < k else (low, split)
