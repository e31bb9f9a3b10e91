"""KGCL's contrastive loss: InfoNCE between two randomly augmented views of the graphs."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from kgserve.trainer.models.component_configs import ContrastiveConfig
from kgserve.trainer.models.encoders.knowledge_attention import KnowledgeAttentionGCN
from kgserve.trainer.models.encoders.lightgcn import propagate_layers
from kgserve.trainer.models.matrix_operations import SparseMatrix, dot_all_pairs, dot_rowwise, normalize_l2

MAX_KEEP_PROBABILITY = 0.95


class GraphView(NamedTuple):
    link_mask: Tensor  # 1 for each item-attribute link that is kept
    adjacency: SparseMatrix  # with 0 for each interaction that is dropped


def compute_keep_probabilities(consistency: Tensor, min_consistency: float) -> Tensor:
    """Return the probability that a view keeps each item's interactions, which rises with `consistency`."""
    weights = consistency.exp()
    span = weights.max() - weights.min()
    weights = torch.where(span > 0, (weights - weights.min()) / span, 1).clamp(min=min_consistency)
    return (MAX_KEEP_PROBABILITY * weights / weights.mean()).clamp(max=MAX_KEEP_PROBABILITY)


@torch.no_grad()
def sample_views(encoder: KnowledgeAttentionGCN, config: ContrastiveConfig) -> tuple[GraphView, ...]:
    """Return two views, or none if contrastive_weight=0."""
    if not config.contrastive_weight:
        return ()
    link_masks = [(torch.rand_like(encoder.links.values) >= config.link_dropout).float() for _ in range(2)]
    consistency = dot_rowwise(*(normalize_l2(encoder.compute_item_inputs(mask)) for mask in link_masks))
    item_probabilities = compute_keep_probabilities(consistency, config.min_consistency)
    if not config.guided_dropping:
        item_probabilities = item_probabilities.mean().expand_as(item_probabilities)
    adjacency = encoder.adjacency
    probabilities = item_probabilities.index_select(0, adjacency.columns)
    return tuple(
        GraphView(
            mask, adjacency.with_values(adjacency.values * (torch.rand_like(probabilities) < probabilities))
        )
        for mask in link_masks
    )


def compute_info_nce(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Return InfoNCE on cosine similarities, where row i of `second` is the positive for row i of `first`."""
    logits = dot_all_pairs(normalize_l2(first) / temperature, normalize_l2(second))
    return cross_entropy(logits, torch.arange(len(first), device=first.device))


def compute_contrastive_loss(
    encoder: KnowledgeAttentionGCN,
    views: tuple[GraphView, ...],
    users: Tensor,
    items: Tensor,
    config: ContrastiveConfig,
) -> Tensor | None:
    """Return the weighted sum of InfoNCE over `users` and over `items`, or None if there are no `views`."""
    if not views:
        return None
    user_views, item_views = [], []
    for link_mask, adjacency in views:
        output_sum, input_sum = propagate_layers(
            adjacency, encoder.user_embeddings, encoder.compute_item_inputs(link_mask), encoder.layer_count
        )
        user_outputs = (adjacency @ input_sum).index_select(0, users)
        if encoder.user_embeddings is not None:
            user_outputs = user_outputs + encoder.user_embeddings.index_select(0, users)
        user_views.append(user_outputs)
        item_views.append(output_sum.index_select(0, items))
    user_loss, item_loss = (
        compute_info_nce(first, second, config.contrastive_temperature)
        for first, second in (user_views, item_views)
    )
    return config.contrastive_weight * (user_loss + item_loss)
