"""Array type aliases and the compressed sparse row (CSR) matrix that Numba kernels accept."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Rows = NDArray[np.int32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

MISSING = np.iinfo(np.int32).max  # the identity of the minimum


class CsrMatrix(NamedTuple):
    """A sparse matrix with SciPy's field names. Row `n` is `indices[indptr[n]:indptr[n + 1]]`."""

    indptr: Ints
    indices: Rows
    data: Floats

    @classmethod
    def from_scipy(cls, matrix: Any) -> "CsrMatrix":
        return cls(
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32, copy=False),
            matrix.data.astype(np.float32, copy=False),
        )

    @classmethod
    def from_indices(cls, indptr: Ints, indices: NDArray[np.integer]) -> "CsrMatrix":
        """Create a binary matrix."""
        return cls(indptr, indices.astype(np.int32), np.ones(len(indices), np.float32))

    @classmethod
    def create_empty(cls, row_count: int = 0) -> "CsrMatrix":
        return cls(np.zeros(row_count + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))

    @property
    def row_count(self) -> int:
        return len(self.indptr) - 1

    def select_rows(self, rows: NDArray[np.integer]) -> "CsrMatrix":
        indptr, entries = concatenate_ranges(self.indptr[rows], self.indptr[rows + 1])
        return CsrMatrix(indptr, self.indices[entries], self.data[entries])

    def select_entries(self, keep_mask: Mask) -> "CsrMatrix":
        return CsrMatrix(filter_indptr(self.indptr, keep_mask), self.indices[keep_mask], self.data[keep_mask])

    def concatenate_columns(self, other: "CsrMatrix") -> "CsrMatrix":
        """Append the entries of each row of `other` to the same row of this matrix."""
        order = np.concatenate([expand_indptr(self.indptr), expand_indptr(other.indptr)]).argsort(
            kind="stable"
        )
        indices, data = np.concatenate([self.indices, other.indices]), np.concatenate([self.data, other.data])
        return CsrMatrix(self.indptr + other.indptr, indices[order], data[order])

    def split_entries(self) -> "CsrMatrix":
        """Return a matrix with one row for each entry of this one."""
        return self._replace(indptr=np.arange(len(self.indices) + 1))

    def sum_rows(self) -> Floats:
        return np.bincount(expand_indptr(self.indptr), self.data, self.row_count).astype(np.float32)


def expand_indptr(indptr: Ints) -> Ints:
    """Return the row index of each entry of a CSR matrix."""
    return np.arange(len(indptr) - 1).repeat(indptr[1:] - indptr[:-1])


def build_indptr(counts: Any) -> Ints:
    """Return the `indptr` of rows that have `counts` entries."""
    indptr = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=indptr[1:])
    return indptr


def filter_indptr(indptr: Ints, keep_mask: Mask) -> Ints:
    """Return `indptr` after the entries outside `keep_mask` are removed."""
    return build_indptr(keep_mask)[indptr]


def concatenate_ranges(begins: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Concatenate `range(begin, end)` for each pair. Return the `indptr` of the ranges, and their values."""
    indptr = build_indptr(ends - begins)
    return indptr, (begins - indptr[:-1]).repeat(ends - begins) + np.arange(indptr[-1])


def scatter_minimum(size: int, indices: NDArray[np.integer], values: NDArray[np.integer]) -> Ints:
    """Return, for each of `size` indices, the minimum of its values, or MISSING."""
    minima = np.full(size, MISSING, np.int64)
    np.minimum.at(minima, indices, values)
    return minima


def pad_rows(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `array` padded with zeros to at least `row_count` rows."""
    if len(array) >= row_count:
        return array
    return np.concatenate([array, np.zeros((row_count - len(array), *array.shape[1:]), array.dtype)])


def view_read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
