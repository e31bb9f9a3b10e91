"""The steps that the `cf` and `attribute` components share when they encode a history."""

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats
from kgserve.index.query import QueryBatch


def compute_scales(query: QueryBatch, weights: CsrMatrix, sums: Floats, length: float) -> Floats:
    """Return the [users, 1] factors that normalise `sums`, the product of `weights` and embeddings."""
    squared_norms = np.vecdot(sums, sums) if query.context.formula.unit_length else weights.sum_rows()
    return np.asarray(length / np.sqrt(np.maximum(squared_norms, np.float32(1e-24))), np.float32)[:, None]


def add_learned_embeddings(query: QueryBatch, embeddings: Floats, columns: slice) -> None:
    """Add `columns` of each user's learned embedding in place, if the version has one."""
    version = query.overlay.version
    if len(version.user_keys):
        indices = np.searchsorted(version.user_keys[:-1], query.user_keys)
        is_trained = version.user_keys[indices] == query.user_keys
        embeddings += version.user_embeddings[indices, columns] * is_trained[:, None]
