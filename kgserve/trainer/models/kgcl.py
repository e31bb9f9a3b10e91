"""KGCL with the tuned recipe: the default model with KGCL's encoder and contrastive loss."""

from typing import Any

import torch
from torch import Tensor

from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.models.encoders.knowledge_attention import (
    KnowledgeAttentionGCN,
)
from kgserve.trainer.models.encoders.lightgcn import create_normal_embeddings
from kgserve.trainer.models.kgcr import KGCR
from kgserve.trainer.models.losses.contrastive import (
    GraphView,
    compute_contrastive_loss,
    sample_views,
)
from kgserve.trainer.models.model_configs import KGCLConfig

MAX_CONTRASTIVE_ROWS = 1024
"""The limit on users, and on items, in the contrastive loss, whose cost is quadratic in their number."""


class KGCL(KGCR):
    """Each epoch has one TransE batch and one contrastive step, since that step costs three ordinary ones."""

    config: KGCLConfig
    encoder: KnowledgeAttentionGCN
    views: tuple[GraphView, ...] = ()

    def start_epoch(self) -> None:
        self.encoder.train_transe_batches(max_batches=1)
        self.views = sample_views(self.encoder, self.config)

    def compute_auxiliary_loss(self, users: Tensor, items: Tensor) -> Tensor | None:
        views, self.views = self.views, ()
        return compute_contrastive_loss(
            self.encoder, views, users[:MAX_CONTRASTIVE_ROWS], items[:MAX_CONTRASTIVE_ROWS], self.config
        )


def create_kgcl(config: KGCLConfig, interactions: Any, graph: KnowledgeGraph, device: torch.device) -> KGCL:
    encoder = KnowledgeAttentionGCN(
        interactions, graph, config, create_normal_embeddings, device, gain=config.layer_gain
    )
    return KGCL(encoder, interactions, graph, config, device)
