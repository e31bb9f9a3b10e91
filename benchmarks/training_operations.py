"""Forward and backward time of each custom matrix operation, versus the torch call that it replaces."""

import time
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from kgserve.trainer.models.matrix_operations import SparseMatrix, dot_all_pairs, normalize_l2
from kgserve.trainer.training.memory import retain_freed_memory

USER_COUNT, ITEM_COUNT, PAIR_COUNT, EMBEDDING_DIM = 70_000, 25_000, 650_000, 256
BATCH_USERS, CHUNK_USERS, NEGATIVE_COUNT = 8000, 512, 1024
REPEAT_COUNT = 3


def measure_milliseconds(operation: Callable[[], Tensor]) -> float:
    """Return the minimum CPU time of a forward and a backward pass."""
    durations = []
    for _ in range(REPEAT_COUNT + 1):
        start_time = time.process_time()
        output = operation()
        torch.autograd.backward(output, output.detach())
        durations.append(time.process_time() - start_time)
    return 1000 * min(durations)


def main() -> None:
    torch.set_num_threads(1)
    density, random = PAIR_COUNT / USER_COUNT / ITEM_COUNT, np.random.default_rng(0)
    pairs = sp.random_array((USER_COUNT, ITEM_COUNT), density=density, format="csr", rng=random)
    graph, batch = (
        SparseMatrix.from_scipy(matrix, torch.device("cpu")) for matrix in (pairs, pairs[:BATCH_USERS])
    )
    graph_tensor, batch_tensor = (matrix.pattern.build_tensor(matrix.values) for matrix in (graph, batch))
    items, users, chunk, negatives = (
        torch.randn(row_count, EMBEDDING_DIM, requires_grad=True)
        for row_count in (ITEM_COUNT, BATCH_USERS, CHUNK_USERS, NEGATIVE_COUNT)
    )
    operations: dict[str, tuple[Callable[[], Tensor], Callable[[], Tensor]]] = {
        "sparse product": (lambda: graph @ items, lambda: torch.sparse.mm(graph_tensor, items)),
        "dot_at_entries": (
            lambda: batch.dot_at_entries(users, items),
            lambda: torch.sparse.sampled_addmm(batch_tensor, users, items.T, beta=0).values(),
        ),
        "dot_all_pairs": (lambda: dot_all_pairs(chunk, negatives), lambda: chunk @ negatives.T),
        "normalize_l2": (lambda: normalize_l2(items), lambda: normalize(items)),
    }
    for name, context in (
        ("glibc's defaults", nullcontext()),
        ("retain_freed_memory", retain_freed_memory()),
    ):
        with context:
            milliseconds = measure_milliseconds(lambda: graph.multiply_transposed(graph @ items))
        print(f"two LightGCN layers with {name}: {milliseconds:.0f} ms")
    with retain_freed_memory():
        for name, implementations in operations.items():
            custom, stock = map(measure_milliseconds, implementations)
            print(f"{name}: {custom:.1f} ms, torch {stock:.1f} ms ({stock / custom:.1f} times)")
