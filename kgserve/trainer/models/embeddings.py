"""The arrays that a trained model exports for serving."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kgserve.index.arrays import Floats, Ints
from kgserve.index.manifest import Formula


@dataclass
class ExportedEmbeddings:
    """The inputs of y = u_cf·i_cf + bias + (g − s_i)σ(h). An array that a model lacks is empty."""

    cf: Floats  # [rows, embedding_dim]: i_cf, the output embedding
    bias: Floats  # [rows]
    cf_input: Floats  # [rows, embedding_dim]: the input embedding, which a history sums into u_cf
    attribute: Floats  # [rows, attribute_dim]: i
    id_embedding: Floats  # [rows, attribute_dim or 0]: the part of i that is independent of the attributes
    attribute_embeddings: Floats  # [shared attributes, attribute_dim]
    gate_embeddings: Floats  # the embeddings that ā averages; empty if they are `attribute_embeddings`
    user_weight: Floats  # [shared attributes]: each attribute's factor in u
    item_weight: Floats  # [shared attributes]: each attribute's factor in i
    mean_user: Floats  # [attribute_dim]: mean(u), so that s_i = mean_user·i
    formula: Formula = field(default_factory=Formula)
    # [shared attributes, embedding_dim]: each attribute's part of i_cf and of the input embedding
    attribute_cf_embeddings: Floats = field(default_factory=lambda: np.empty((0, 0), np.float32))
    user_keys: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    # [users, embedding_dim + attribute_dim]: the learned part of [u_cf, u]
    user_embeddings: Floats = field(default_factory=lambda: np.empty((0, 0), np.float32))

    @classmethod
    def from_popularity(cls, interactions: Any) -> "ExportedEmbeddings":
        """Return zero-dimensional embeddings and a small log-popularity bias."""
        user_counts = np.bincount(interactions.indices, minlength=interactions.shape[1])
        bias = 0.05 * np.log((user_counts + 1) / (user_counts.max() + 1), dtype=np.float32)
        by_row, matrix, vector = (np.empty(shape, np.float32) for shape in ((len(bias), 0), (0, 0), 0))
        return cls(by_row, bias, by_row, by_row, by_row, matrix, matrix, vector, vector, vector)
