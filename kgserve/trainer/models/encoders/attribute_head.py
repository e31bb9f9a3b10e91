"""KGCR's attribute head, which computes i, u and ā from the attribute embeddings."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.sparse import compute_degrees, normalize_adjacency, scale_matrix
from kgserve.trainer.models.component_configs import GraphAttributeHeadConfig
from kgserve.trainer.models.encoders.lightgcn import create_normal_embeddings, create_xavier_embeddings
from kgserve.trainer.models.matrix_operations import SparseMatrix, normalize_l2


def normalize_links(graph: KnowledgeGraph) -> Any:
    """Return the links to shared attributes as a CSR array whose non-empty rows have norm 1."""
    links = graph.links[:, : graph.shared_count]
    return scale_matrix(links, compute_degrees(links, 1) ** -0.5, np.ones(graph.shared_count, np.float32))


class AttributeHead(nn.Module, ABC):
    """Calling a head returns i, and the tensor that `encode_users` aggregates."""

    attribute_embeddings: nn.Parameter

    def __init__(self, graph: KnowledgeGraph, device: torch.device) -> None:
        super().__init__()
        self.link_weights = normalize_links(graph)
        self.links = SparseMatrix.from_scipy(self.link_weights, device)
        # Each attribute's factor in u and in i.
        self.user_factors = torch.ones(graph.shared_count, device=device)
        self.item_factors = torch.ones(graph.shared_count, device=device)

    @abstractmethod
    def encode_users(self, histories: SparseMatrix, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return u and ā."""

    def copy_pretrained(self, item_embeddings: Tensor, attribute_embeddings: Tensor) -> None:
        self.attribute_embeddings.data.copy_(attribute_embeddings)

    def compute_id_embeddings(self) -> Tensor:
        """Return the part of i that is independent of the attributes; it has no columns if there is none."""
        return self.attribute_embeddings.new_empty(self.links.row_count, 0)

    def compute_gate_embeddings(self) -> Tensor:
        """Return the vectors that ā averages; it has no rows if they are the attribute embeddings."""
        return self.attribute_embeddings[:0]


class InductiveAttributeHead(AttributeHead):
    """The tuned recipe's head. Items have no parameters, so a new item is encoded like a trained one.

    The user-attribute graph is applied as (users × items)(items × attributes) and never materialized.
    This weights each attribute by its frequency in the user's history.
    """

    def __init__(self, graph: KnowledgeGraph, attribute_dim: int, device: torch.device) -> None:
        super().__init__(graph, device)
        self._link_sums = torch.from_numpy(self.link_weights.sum(axis=1)[:, None]).to(device)
        self.attribute_embeddings = create_normal_embeddings(graph.shared_count, attribute_dim)

    def forward(self) -> tuple[Tensor, Tensor]:
        attribute_sums = self.links @ self.attribute_embeddings
        return normalize_l2(attribute_sums), attribute_sums

    def encode_users(self, histories: SparseMatrix, inputs: Tensor) -> tuple[Tensor, Tensor]:
        history_sums = histories @ inputs
        return normalize_l2(history_sums), history_sums / (histories @ self._link_sums).clamp(min=1e-12)


class GraphAttributeHead(AttributeHead):
    """The paper's head: one convolution over each binary attribute graph, averaged with layer 0."""

    def __init__(
        self, interactions: Any, graph: KnowledgeGraph, config: GraphAttributeHeadConfig, device: torch.device
    ) -> None:
        super().__init__(graph, device)
        self.config, dim = config, config.attribute_dim
        frequencies = interactions @ self.link_weights
        user_attributes = frequencies.sign()
        pooled = frequencies if config.gate_pooling == "weighted" else user_attributes
        ones = np.ones(graph.shared_count, np.float32)
        self._user_adjacency = SparseMatrix.from_scipy(normalize_adjacency(user_attributes), device)
        self._pooling = SparseMatrix.from_scipy(
            scale_matrix(pooled, np.reciprocal(compute_degrees(pooled, 1)), ones), device
        )
        for factors, edges, is_enabled in (
            (self.user_factors, user_attributes, config.user_attribute_graph),
            (self.item_factors, self.link_weights.sign(), config.item_attribute_graph),
        ):
            factors *= torch.from_numpy(compute_degrees(edges, 0) ** -0.5).to(device) / 2 * is_enabled
        self.item_embeddings = create_xavier_embeddings(interactions.shape[1], dim)
        self.attribute_embeddings = create_xavier_embeddings(graph.shared_count, dim)
        self.user_embeddings = create_xavier_embeddings(interactions.shape[0], dim)
        # Created for every gate_pooling, so that the ablations draw the same random numbers from a seed.
        self.gate_mlp = nn.Sequential(nn.Linear(dim, dim), nn.LeakyReLU(), nn.Linear(dim, dim))

    def copy_pretrained(self, item_embeddings: Tensor, attribute_embeddings: Tensor) -> None:
        super().copy_pretrained(item_embeddings, attribute_embeddings)
        self.item_embeddings.data.copy_(item_embeddings)

    def forward(self) -> tuple[Tensor, Tensor]:
        attributes = self.attribute_embeddings
        return self.compute_id_embeddings() + self.links @ (
            self.item_factors[:, None] * attributes
        ), attributes

    def encode_users(self, histories: SparseMatrix, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return u and ā of all training users. The graphs already contain their `histories`."""
        users: Tensor = self.user_embeddings
        if self.config.user_attribute_graph:
            users = users + self._user_adjacency @ inputs
        return users / 2, self._pooling @ (
            self.gate_mlp(inputs) if self.config.gate_pooling == "mlp" else inputs
        )

    def compute_id_embeddings(self) -> Tensor:
        return self.item_embeddings / 2

    def compute_gate_embeddings(self) -> Tensor:
        if self.config.gate_pooling != "mlp":
            return super().compute_gate_embeddings()
        vectors: Tensor = self.gate_mlp(self.attribute_embeddings)
        return vectors
