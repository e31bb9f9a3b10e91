"""KGCL as published: Yang et al., Knowledge Graph Contrastive Learning for Recommendation."""

from typing import Any

import torch
from torch import Tensor

from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.models.encoders.knowledge_attention import (
    KnowledgeAttentionGCN,
)
from kgserve.trainer.models.encoders.lightgcn import create_xavier_embeddings
from kgserve.trainer.models.kgcr_paper import PaperKGCR
from kgserve.trainer.models.losses.contrastive import (
    GraphView,
    compute_contrastive_loss,
    sample_views,
)
from kgserve.trainer.models.model_configs import PaperKGCLConfig

MAX_CONTRASTIVE_ROWS = 2048
"""The paper's batch size. The contrastive loss reads no more of a larger batch, as its cost is quadratic."""


class PaperKGCL(PaperKGCR):
    """Each epoch starts with a full TransE pass, and every step includes the contrastive loss."""

    config: PaperKGCLConfig
    encoder: KnowledgeAttentionGCN
    views: tuple[GraphView, ...] = ()

    def start_epoch(self) -> None:
        self.encoder.train_transe_batches(max_batches=None)
        self.views = sample_views(self.encoder, self.config)

    def compute_auxiliary_loss(self, users: Tensor, items: Tensor) -> Tensor | None:
        return compute_contrastive_loss(
            self.encoder, self.views, users[:MAX_CONTRASTIVE_ROWS], items[:MAX_CONTRASTIVE_ROWS], self.config
        )


def create_paper_kgcl(
    config: PaperKGCLConfig, interactions: Any, graph: KnowledgeGraph, device: torch.device
) -> PaperKGCL:
    encoder = KnowledgeAttentionGCN(
        interactions, graph, config, create_xavier_embeddings, device, has_user_embeddings=True
    )
    return PaperKGCL(encoder, interactions, graph, config, device)
