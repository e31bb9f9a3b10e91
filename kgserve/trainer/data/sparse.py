"""Operations on SciPy CSR arrays."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from kgserve.index.arrays import Floats, expand_indptr
from kgserve.index.history import Histories


def build_binary_matrix(
    row_indices: NDArray[np.integer], column_indices: NDArray[np.integer], shape: tuple[int, int]
) -> Any:
    """Return a CSR array with a 1 at each distinct (row, column) index."""
    values = np.ones(len(column_indices), np.float32)
    return sp.csr_array((values, (row_indices, column_indices)), shape).sign()


def build_history_matrix(histories: Histories, row_count: int) -> Any:
    """Return the non-zero weights of `histories` as a CSR array of shape [users, row_count]."""
    indptr, indices, data = histories.weights
    matrix = sp.csr_array((data, indices, indptr), (len(indptr) - 1, row_count), copy=True)
    matrix.eliminate_zeros()
    return matrix


def mask_columns(matrix: Any, column_mask: NDArray[np.bool_]) -> Any:
    """Return the binary `matrix` without its entries in the columns where `column_mask` is False."""
    keep_mask = column_mask[matrix.indices]
    return build_binary_matrix(
        expand_indptr(matrix.indptr)[keep_mask], matrix.indices[keep_mask], matrix.shape
    )


def compute_degrees(matrix: Any, axis: int) -> Floats:
    """Return the sums along `axis`. A sum of 0 is replaced by 1, so that it is safe to divide by."""
    sums: Floats = np.asarray(matrix.sum(axis=axis), np.float32)
    sums[sums == 0] = 1
    return sums


def scale_matrix(matrix: Any, row_factors: Floats, column_factors: Floats) -> Any:
    """Return diag(row_factors) · matrix · diag(column_factors), with the entries in the same order."""
    values = matrix.data * np.repeat(row_factors, np.diff(matrix.indptr)) * column_factors[matrix.indices]
    return sp.csr_array((values.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def normalize_adjacency(matrix: Any) -> Any:
    """Return the symmetric normalization D^-0.5 · matrix · D^-0.5 (KGCR eq. 9)."""
    return scale_matrix(matrix, compute_degrees(matrix, 1) ** -0.5, compute_degrees(matrix, 0) ** -0.5)
