"""KGCL's encoder: LightGCN whose item inputs aggregate linked entities by relation-aware attention."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, leaky_relu, softplus
from torch_geometric.utils import softmax

from kgserve.index.arrays import expand_indptr
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.models.component_configs import KnowledgeAttentionConfig
from kgserve.trainer.models.encoders.lightgcn import EmbeddingFactory, LightGCN, create_xavier_embeddings
from kgserve.trainer.models.matrix_operations import SparseMatrix, dot_rowwise

TRANSE_BATCH_SIZE = 4096


def _sample_links(links: Any, limit: int | None) -> Any:
    """Return `links` with at most `limit` entries per row, chosen at random."""
    if limit is None:
        return links
    links, entry_rows = links.copy(), expand_indptr(links.indptr)
    shuffled = np.lexsort((torch.rand(links.nnz).numpy(), entry_rows))
    links.data[shuffled[np.arange(links.nnz) - links.indptr[entry_rows] >= limit]] = 0
    links.eliminate_zeros()
    return links


class KnowledgeAttentionGCN(LightGCN):
    """Each shared attribute is an entity with one relation."""

    def __init__(
        self,
        interactions: Any,
        graph: KnowledgeGraph,
        config: KnowledgeAttentionConfig,
        create_embeddings: EmbeddingFactory,
        device: torch.device,
        *,
        gain: float = 1,
        has_user_embeddings: bool = False,
    ) -> None:
        super().__init__(
            interactions,
            config,
            create_embeddings,
            device,
            gain=gain,
            has_user_embeddings=has_user_embeddings,
        )
        dim, self.attention_dropout = config.embedding_dim, config.attention_dropout
        links = _sample_links(graph.links[:, : graph.shared_count], config.links_per_item)
        self.links = SparseMatrix.from_scipy(links, device)
        relation_keys, entity_relations = np.unique(
            graph.relations[: graph.shared_count], return_inverse=True
        )
        self.entity_relations = torch.from_numpy(entity_relations).to(device)
        self.entity_embeddings = create_embeddings(graph.shared_count, dim)
        self.relation_embeddings = create_embeddings(len(relation_keys), dim)
        self.attention_weight = create_xavier_embeddings(dim, 2 * dim)
        self._transe_optimizer: torch.optim.Optimizer | None = None

    def compute_item_inputs(self, link_mask: Tensor | None = None) -> Tensor:
        """Return x_i + Σ α_e x_e, α = softmax LeakyReLU(rᵀ W [x_e ‖ x_i]) over links in `link_mask`."""
        links, items, entities = self.links, self.item_embeddings, self.entity_embeddings
        entity_queries, item_queries = (self.relation_embeddings @ self.attention_weight).chunk(2, dim=1)
        entity_logits = dot_rowwise(entities, entity_queries.index_select(0, self.entity_relations))
        item_relation_indices = links.rows.long() * len(item_queries) + self.entity_relations[links.columns]
        item_logits = (items @ item_queries.T).flatten().index_select(0, item_relation_indices)
        logits = leaky_relu(entity_logits.index_select(0, links.columns) + item_logits, 0.2)
        link_mask = torch.ones_like(logits) if link_mask is None else link_mask
        attention = (
            softmax(logits - 1e4 * (1 - link_mask), links.rows.long(), num_nodes=len(items)) * link_mask
        )
        return items + links.with_values(dropout(attention, self.attention_dropout, self.training)) @ entities

    def train_transe_batches(self, max_batches: int | None) -> None:
        """Minimize −ln σ(d(h, r, t') − d(h, r, t)) on shuffled links, with a separate optimizer."""
        if not (link_count := len(self.links.columns)):
            return
        items, entities, relations = self.item_embeddings, self.entity_embeddings, self.relation_embeddings
        if self._transe_optimizer is None:
            self._transe_optimizer = torch.optim.Adam([items, entities, relations], lr=1e-3, fused=True)
        order = torch.randperm(link_count, device=items.device)
        for batch in torch.split(order, TRANSE_BATCH_SIZE)[:max_batches]:
            heads, tails = self.links.rows[batch], self.links.columns[batch]
            translated = items.index_select(0, heads) + relations.index_select(
                0, self.entity_relations[tails]
            )
            positive_distances, negative_distances = (
                (translated - entities.index_select(0, rows)).square().sum(dim=1)
                for rows in (tails, torch.randint_like(tails, len(entities)))
            )
            self._transe_optimizer.zero_grad()
            softplus(positive_distances - negative_distances).mean().backward()  # type: ignore[no-untyped-call]
            self._transe_optimizer.step()
