"""The matrix operations that dominate training time, with custom backward passes.

The gains are for a forward and a backward pass at the size of Amazon-book on one CPU core, as measured by
`python -m benchmarks training_operations`.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`, without waiting for the work that is queued on a GPU."""
    return torch.from_numpy(array).to(device, non_blocking=True)


@dataclass(frozen=True)
class _SparsityPattern:
    """The indices of a CSR matrix, without its values."""

    indptr: Tensor
    columns: Tensor
    column_count: int

    def multiply_dense(self, values: Tensor, dense: Tensor) -> Tensor:
        if dense.is_cuda:
            # embedding_bag sums a row in one thread block, so a popular item would stall the other blocks.
            return self.build_tensor(values) @ dense
        return embedding_bag(
            self.columns,
            dense.detach().contiguous(),
            self.indptr,
            mode="sum",
            per_sample_weights=values.detach(),
            include_last_offset=True,
        )

    def dot_at_entries(self, left: Tensor, right: Tensor) -> Tensor:
        zeros = self.build_tensor(left.new_zeros(len(self.columns)))
        return torch.sparse.sampled_addmm(zeros, left.contiguous(), right.contiguous().T).values()  # type: ignore[no-any-return]

    def build_tensor(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(
            self.indptr, self.columns, values, (len(self.indptr) - 1, self.column_count)
        )


@dataclass(frozen=True)
class SparseMatrix:
    """A CSR matrix that also stores its transpose, so that a backward pass is another CSR product."""

    pattern: _SparsityPattern
    transposed_pattern: _SparsityPattern
    transposed_order: Tensor  # the index in `values` of each entry of the transpose
    rows: Tensor  # each entry's row
    values: Tensor

    @classmethod
    def from_scipy(cls, matrix: Any, device: torch.device) -> "SparseMatrix":
        """Copy a SciPy CSR array to `device`, with each row's columns sorted."""

        def to_indices(array: Any) -> Tensor:
            return copy_to_device(array.astype(np.int32), device)

        matrix = matrix.sorted_indices()
        transposed = type(matrix)(
            (np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape
        ).T.tocsr()
        return cls(
            _SparsityPattern(to_indices(matrix.indptr), to_indices(matrix.indices), matrix.shape[1]),
            _SparsityPattern(to_indices(transposed.indptr), to_indices(transposed.indices), matrix.shape[0]),
            to_indices(transposed.data),
            to_indices(np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))),
            copy_to_device(matrix.data.astype(np.float32), device),
        )

    @property
    def row_count(self) -> int:
        return self.transposed_pattern.column_count

    @property
    def columns(self) -> Tensor:
        return self.pattern.columns

    def with_values(self, values: Tensor) -> "SparseMatrix":
        """Return a matrix with the same pattern. Gradients flow to `values`."""
        return replace(self, values=values)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _SparseProduct.apply(self, False, self.values, dense)  # type: ignore[no-any-return, no-untyped-call]

    def multiply_transposed(self, dense: Tensor) -> Tensor:
        """Return selfᵀ · dense."""
        return _SparseProduct.apply(self, True, self.values, dense)  # type: ignore[no-any-return, no-untyped-call]

    def dot_at_entries(self, left: Tensor, right: Tensor) -> Tensor:
        """Return left[row] · right[column] for each entry."""
        return _EntryDotProduct.apply(self, left, right)  # type: ignore[no-any-return, no-untyped-call]

    def _multiply_dense(self, transpose: bool, values: Tensor, dense: Tensor) -> Tensor:
        if transpose:
            return self.transposed_pattern.multiply_dense(
                values.index_select(0, self.transposed_order), dense
            )
        return self.pattern.multiply_dense(values.contiguous(), dense)


class _SparseProduct(torch.autograd.Function):
    """Reuses the stored transpose in the backward pass: 7 times as fast as torch.sparse.mm."""

    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, transpose: bool, values: Tensor, dense: Tensor) -> Tensor:
        context.matrix, context.transpose = matrix, transpose
        context.save_for_backward(values, dense if values.requires_grad else None)
        return matrix._multiply_dense(transpose, values, dense)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        matrix, transpose, (values, dense) = context.matrix, context.transpose, context.saved_tensors
        factors = (dense, gradient) if transpose else (gradient, dense)
        value_gradient = None if dense is None else matrix.pattern.dot_at_entries(*factors)
        return None, None, value_gradient, matrix._multiply_dense(not transpose, values, gradient)


class _EntryDotProduct(torch.autograd.Function):
    """Backpropagates by two CSR products: 3 times as fast as autograd of torch.sparse.sampled_addmm."""

    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, left: Tensor, right: Tensor) -> Tensor:
        context.matrix = matrix
        context.save_for_backward(left, right)
        return matrix.pattern.dot_at_entries(left, right)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (left, right) = context.matrix, context.saved_tensors
        return (
            None,
            matrix._multiply_dense(False, gradient, right),
            matrix._multiply_dense(True, gradient, left),
        )


def _multiply_with_numpy(left: Tensor, right: Tensor) -> Tensor:
    # The training loop reports divergence as an error, so NumPy's warnings would only repeat it.
    with np.errstate(all="ignore"):
        return torch.from_numpy(left.detach().numpy() @ right.detach().numpy())


class _DenseProduct(torch.autograd.Function):
    """Multiplies with NumPy's OpenBLAS: 1.1 times as fast as torch's MKL on an AMD CPU."""

    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(left, right)
        return _multiply_with_numpy(left, right.T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        left, right = context.saved_tensors
        return _multiply_with_numpy(gradient, right), _multiply_with_numpy(gradient.T, left)


def dot_all_pairs(left: Tensor, right: Tensor) -> Tensor:
    """Return left · rightᵀ. A GPU multiplies in bfloat16."""
    if left.is_cuda:
        with torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(False)):
            return (left @ right.T).float()
    return _DenseProduct.apply(left, right)  # type: ignore[no-any-return, no-untyped-call]


def dot_rowwise(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(dim=-1)


class _L2Normalization(torch.autograd.Function):
    """Fuses the backward pass: 3 times as fast as torch.nn.functional.normalize."""

    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        norms = vectors.norm(dim=1, keepdim=True)
        scales = torch.where(norms > 0, 1 / norms, 0)
        context.save_for_backward(normalized := vectors * scales, scales)
        return normalized

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        normalized, scales = context.saved_tensors
        radial_gradient = torch.linalg.vecdot(gradient, normalized)[:, None]
        return torch.addcmul(gradient, normalized, radial_gradient, value=-1).mul_(scales)


def normalize_l2(vectors: Tensor) -> Tensor:
    """Scale each row to norm 1. A zero row stays zero, and its gradient is zero."""
    return _L2Normalization.apply(vectors)  # type: ignore[no-any-return, no-untyped-call]
