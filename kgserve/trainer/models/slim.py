"""SLIM with feature selection: a non-negative ridge regression of each item on its nearest neighbours."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp

from kgserve.index.arrays import CsrMatrix, Floats, expand_indptr
from kgserve.index.kernels import compile_kernel
from kgserve.trainer.data.sparse import compute_degrees, scale_matrix
from kgserve.trainer.models.item_knn import BLOCK_ROWS, compute_item_knn

# Chosen on the validation splits of seven public data sets.
RIDGE, RIDGE_PER_DENSITY = 20, 3000
"""The ridge penalty in pseudo-counts, and its increase per unit of density (see `compute_ridge`)."""
USER_DEGREE_EXPONENT = 0.25
"""A user's sample weight is their degree to minus this power."""
POPULARITY_EXPONENT = 0.1
"""A coefficient is divided by the degrees of both its items to this power."""
GRAM_ENTRIES_PER_NEIGHBOUR = 2
"""A row of the Gram matrix keeps this many entries per neighbour. Smaller entries are treated as 0."""
COORDINATE_DESCENT_PASSES = 5


def compute_ridge(interactions: Any) -> float:
    """Return a ridge penalty that grows with density, because dense data has more chance co-occurrence.

    Density is the fraction of the catalogue in a user's history, averaged over interactions.
    """
    lengths = np.diff(interactions.indptr).astype(float)
    return RIDGE + RIDGE_PER_DENSITY * float(lengths @ lengths / lengths.sum() / interactions.shape[1])


def fit_slim(matrix: Any, neighbour_count: int, ridge: float = RIDGE) -> CsrMatrix:
    """Regress each column of `matrix` [users or orders, rows] on its `neighbour_count` nearest columns.

    Row i of the result has item i's coefficients in other items' regressions, in descending order.
    """
    row_count, sample_weights = matrix.shape[1], compute_degrees(matrix, 1) ** -USER_DEGREE_EXPONENT
    ones, max_entries = np.ones(row_count, np.float32), GRAM_ENTRIES_PER_NEIGHBOUR * neighbour_count
    squared_norms = compute_degrees(scale_matrix(matrix.power(2), sample_weights, ones), 0)
    gram = compute_item_knn(matrix, sample_weights, ones, squared_norms**-0.5, max_entries)
    gram.data[:] *= np.sqrt(squared_norms)[gram.indices]
    diagonal = squared_norms + np.float32(ridge * (sample_weights @ matrix.power(2)).sum() / matrix.nnz)
    coefficients = np.zeros_like(gram.data)

    def fit_block(first_row: int) -> None:
        end_row = min(first_row + BLOCK_ROWS, row_count)
        _solve_regressions(gram, diagonal, first_row, end_row, min(neighbour_count, row_count), coefficients)

    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
        list(pool.map(fit_block, range(0, row_count, BLOCK_ROWS)))
    by_target = sp.csr_array((coefficients, gram.indices, gram.indptr), (row_count, row_count))
    by_target.eliminate_zeros()
    damping = compute_degrees(matrix, 0) ** -POPULARITY_EXPONENT
    return _select_top_k(scale_matrix(by_target, damping, damping).T.tocsr(), max_entries)


def _select_top_k(matrix: Any, k: int) -> CsrMatrix:
    """Return the `k` largest entries of each row of a positive `matrix`, in descending order."""
    entry_rows = expand_indptr(matrix.indptr)
    # Positive floats sort as their bits do, and one sort of integers is much faster than a lexsort.
    order = np.argsort(entry_rows << 32 | ~matrix.data.view(np.uint32))
    order = order[np.arange(matrix.nnz) - matrix.indptr[entry_rows] < k]
    indptr = np.append(0, np.minimum(np.diff(matrix.indptr), k).cumsum())
    return CsrMatrix(indptr.astype(np.int64), matrix.indices[order].astype(np.int32), matrix.data[order])


@compile_kernel
def _solve_regressions(
    gram: CsrMatrix,
    diagonal: Floats,
    first_row: int,
    end_row: int,
    neighbour_count: int,
    coefficients: Floats,
) -> None:
    """Run coordinate descent on the pruned Gram matrix, at a cost independent of an item's degree."""
    indptr, columns = gram.indptr, gram.indices
    # Items that are not neighbours map to the last column of `local_gram`, which is never read.
    local_index = np.full(len(diagonal), neighbour_count, np.uint32)
    local_gram = np.zeros((neighbour_count, neighbour_count + 1), np.float32)
    for row in range(first_row, end_row):
        entries = slice(indptr[row], min(indptr[row] + neighbour_count, indptr[row + 1]))
        neighbours, covariances, solution = columns[entries], gram.data[entries], coefficients[entries]
        local_gram[: len(neighbours)] = 0
        for i, neighbour in enumerate(neighbours):
            local_index[neighbour] = i
        for i, neighbour in enumerate(neighbours):
            for entry in range(np.uint64(indptr[neighbour]), np.uint64(indptr[neighbour + 1])):
                local_gram[i, local_index[np.uint32(columns[entry])]] = gram.data[entry]
        for i in range(len(neighbours)):
            local_index[neighbours[i]] = neighbour_count
            for j in range(i):
                local_gram[i, j] = local_gram[j, i] = max(local_gram[i, j], local_gram[j, i])
        for _ in range(COORDINATE_DESCENT_PASSES):
            for i in range(len(neighbours)):
                residual = covariances[i]
                for j in range(len(neighbours)):
                    residual -= local_gram[i, j] * solution[j]
                solution[i] = max(residual / diagonal[neighbours[i]], 0)
