"""Numba compilation, and the kernels that several modules share.

A request reads a few thousand scattered values, which costs NumPy mostly call overhead. Each kernel
processes a whole batch of users instead. A kernel may call only kernels of its own file and of this one.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray
from xxhash import xxh32_hexdigest

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Rows

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE_BYTES = 64
PREFETCH_DISTANCE = 4  # candidates
_SHARED_SOURCE_DIGEST = xxh32_hexdigest(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in ("kernels.py", "arrays.py", "tables.py"))
)
_thread_state = threading.local()


def compile_kernel(function: Function) -> Function:
    """Compile `function` with a disk cache and without the GIL.

    Numba invalidates a cache only when the function's own file changes. It names the cache file after
    `__qualname__`, so the suffix also invalidates it when a shared kernel or a tuple type changes.
    """
    function.__qualname__ += f"_{_SHARED_SOURCE_DIGEST}"
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    return cast(Function, jit(function))


def get_scratch_array(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return this thread's array of at least `size` zeros. The kernel that uses it must zero it again."""
    arrays: dict[DTypeLike, NDArray[Any]] = _thread_state.__dict__.setdefault("arrays", {})
    if dtype not in arrays or len(arrays[dtype]) < size:
        arrays[dtype] = np.zeros(size + size // 8, dtype)
    return arrays[dtype]


def _build_prefetch(_: Any, array: Any, row: Any) -> tuple[Any, Any]:
    """Start to load `array[row]` of a contiguous array into the CPU cache. `row` may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, int32, int64 = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(64)
        function = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        )
        fields = context.make_array(array)(context, builder, arguments[0])
        stride = builder.extract_value(fields.strides, 0)
        address = builder.gep(builder.bitcast(fields.data, pointer), [builder.mul(stride, arguments[1])])
        with cgutils.for_range_slice(builder, int64(0), stride, int64(CACHE_LINE_BYTES)) as (offset, _):
            read_access, locality, data_cache = int32(0), int32(2), int32(1)
            builder.call(function, [builder.gep(address, [offset]), read_access, locality, data_cache])

    return types.void(array, types.int64), generate_code


prefetch_row: Any = intrinsic(_build_prefetch)


@compile_kernel
def replace_heap_root(values: Floats, labels: Ints, value: float | np.float32, label: int | np.int64) -> None:
    """Replace the smallest entry of a min-heap. Of equal values, that with the higher label is smaller."""
    size, parent = len(values), 0
    for _ in range(size):
        child, sibling = 2 * parent + 1, 2 * parent + 2
        if child >= size:
            break
        if sibling < size and (
            values[sibling] < values[child]
            or (values[sibling] == values[child] and labels[sibling] > labels[child])
        ):
            child = sibling
        if value < values[child] or (value == values[child] and label > labels[child]):
            break
        values[parent], labels[parent] = values[child], labels[child]
        parent = child
    values[parent], labels[parent] = value, label


@compile_kernel
def raise_to_power(value: np.float32, exponent: float) -> np.float32:
    """Compute `value ** exponent`, without the much slower `pow` for the two usual exponents."""
    if exponent == 0.25:
        return np.float32(np.sqrt(np.sqrt(value)))
    return value if exponent == 1 else np.float32(value**exponent)


@compile_kernel
def multiply_csr_dense(matrix: CsrMatrix, table: Floats) -> Floats:
    """Compute `matrix @ table`. Columns of `matrix` beyond the rows of `table` are ignored."""
    product = np.zeros((len(matrix.indptr) - 1, table.shape[1]), np.float32)
    for row in range(len(product)):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            column, weight = matrix.indices[entry], matrix.data[entry]
            if weight != 0 and column < len(table):
                for axis in range(table.shape[1]):
                    product[row, axis] += weight * table[column, axis]
    return product


@compile_kernel
def gather_sparse_values(
    indptr: Ints, indices: Rows, values: Floats, query_indptr: Ints, query_indices: Rows, dense: Floats
) -> Floats:
    """Look up each entry of the query matrix in the same row of a CSR matrix. `dense` is a scratch array."""
    results = np.empty(len(query_indices), np.float32)
    for row in range(len(indptr) - 1):
        begin, end = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        for entry in range(begin, end):
            dense[np.uint32(indices[entry])] = values[entry]
        for query in range(query_indptr[row], query_indptr[row + 1]):
            results[query] = dense[query_indices[query]]
        for entry in range(begin, end):
            dense[np.uint32(indices[entry])] = 0
    return results
