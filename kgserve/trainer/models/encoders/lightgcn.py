"""LightGCN: linear propagation over the normalized user-item graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from kgserve.trainer.data.sparse import normalize_adjacency
from kgserve.trainer.models.config import EmbeddingConfig
from kgserve.trainer.models.matrix_operations import SparseMatrix, normalize_l2

INITIAL_STD = 0.1
POWER_ITERATIONS = 3

EmbeddingFactory = Callable[[int, int], nn.Parameter]
"""Creates a random embedding table from its number of rows and its dimension."""


def create_normal_embeddings(row_count: int, dim: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(row_count, dim).normal_(std=INITIAL_STD))


def create_xavier_embeddings(row_count: int, dim: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(row_count, dim)))


def propagate_layers(
    adjacency: SparseMatrix, users: Tensor | None, items: Tensor, layer_count: int
) -> tuple[Tensor, Tensor]:
    """Return the sum of the item layers 0 to L, and the sum of the item layers 0 to L − 1.

    The user layers 1 to L sum to `adjacency @` the second result, so any history can be encoded from it.
    If `users` is None, every other layer is zero and is skipped.
    """
    output_sum = input_sum = items
    layer: Tensor | None = items
    for remaining_count in reversed(range(layer_count)):
        input_sum = output_sum
        users, layer = (
            adjacency @ layer if layer is not None and remaining_count else None,
            None if users is None else adjacency.multiply_transposed(users),
        )
        output_sum = output_sum if layer is None else output_sum + layer
    return output_sum, input_sum


class LightGCN(nn.Module):
    """`gain` multiplies the adjacency matrix. Without user embeddings, the users' layer 0 is zero."""

    def __init__(
        self,
        interactions: Any,
        config: EmbeddingConfig,
        create_embeddings: EmbeddingFactory,
        device: torch.device,
        *,
        gain: float = 1,
        has_user_embeddings: bool = False,
    ) -> None:
        super().__init__()
        (user_count, row_count), dim = interactions.shape, config.embedding_dim
        self.layer_count = config.layers
        self.adjacency = SparseMatrix.from_scipy(gain * normalize_adjacency(interactions), device)
        self.item_embeddings = create_embeddings(row_count, dim)
        self.user_embeddings = create_embeddings(user_count, dim) if has_user_embeddings else None

    @torch.no_grad()
    def initialize_from_singular_vectors(self) -> None:
        """Move the item embeddings toward the adjacency's leading singular vectors, by subspace iteration.

        Gradient descent would otherwise spend most of its few steps on finding them.
        """
        vectors = self.item_embeddings.data
        for _ in range(POWER_ITERATIONS):
            vectors = self.adjacency.multiply_transposed(self.adjacency @ vectors)
            eigenvalues, eigenvectors = torch.linalg.eigh((vectors.T @ vectors).double())
            # If the adjacency's rank is below the dimension, the remaining columns become zero.
            whitening = eigenvectors * torch.where(
                eigenvalues > 1e-5 * eigenvalues[-1], eigenvalues.rsqrt(), 0
            )
            vectors = vectors @ whitening.float()
        rotation = torch.linalg.qr(torch.randn_like(eigenvectors).float())[0]
        self.item_embeddings.copy_(INITIAL_STD * vectors.shape[1] ** 0.5 * normalize_l2(vectors @ rotation))

    def compute_item_inputs(self) -> Tensor:
        """Return the items' layer 0."""
        return self.item_embeddings

    def forward(self, user_factors: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the two sums of `propagate_layers`. `user_factors` scales the paths through each user."""
        adjacency = self.adjacency
        if user_factors is not None:
            edge_factors = user_factors.sqrt().index_select(0, adjacency.rows)
            adjacency = adjacency.with_values(adjacency.values * edge_factors)
        return propagate_layers(adjacency, self.user_embeddings, self.compute_item_inputs(), self.layer_count)
