"""KGCR as published: Wei et al., Causal Inference for Knowledge Graph based Recommendation."""

from typing import Any

import torch
from torch import Tensor

from kgserve.index.arrays import Ints
from kgserve.index.manifest import Formula
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.sparse import compute_degrees
from kgserve.trainer.models.base import EmbeddingModel, EncodedItems, Objective, to_array
from kgserve.trainer.models.embeddings import ExportedEmbeddings
from kgserve.trainer.models.encoders.attribute_head import GraphAttributeHead
from kgserve.trainer.models.encoders.lightgcn import LightGCN, create_xavier_embeddings
from kgserve.trainer.models.losses.bpr import BPR
from kgserve.trainer.models.matrix_operations import SparseMatrix
from kgserve.trainer.models.model_configs import PaperKGCRConfig
from kgserve.trainer.models.scoring import ItemEmbeddings, UserEmbeddings


class PaperKGCR(EmbeddingModel):
    """A transductive model: each user has embeddings, and the output is the mean of the LightGCN layers."""

    config: PaperKGCRConfig
    attribute_head: GraphAttributeHead | None

    def __init__(
        self,
        encoder: LightGCN,
        interactions: Any,
        graph: KnowledgeGraph,
        config: PaperKGCRConfig,
        device: torch.device,
    ) -> None:
        super().__init__(interactions, config, device)
        self.encoder = encoder
        has_head = config.attribute_head and graph.shared_count
        self.attribute_head = GraphAttributeHead(interactions, graph, config, device) if has_head else None
        self._user_factors, self._item_factors = (
            torch.from_numpy(compute_degrees(interactions, axis)[:, None] ** -0.5).to(device)
            for axis in (1, 0)
        )
        self.to(device)

    def encode_items(self, user_factors: Tensor | None = None) -> EncodedItems:
        output_sum, input_sum = self.encoder(user_factors)
        attribute, attribute_inputs = self._encode_item_attributes(output_sum)
        layers = self.config.layers
        cf_inputs = input_sum * (self._item_factors / (layers + 1) if layers else 0)
        outputs = ItemEmbeddings(output_sum / (layers + 1), attribute, output_sum.new_zeros(len(output_sum)))
        return EncodedItems(outputs, cf_inputs, attribute_inputs)

    def encode_users(
        self, items: EncodedItems, histories: SparseMatrix | None = None, users: Tensor | None = None
    ) -> UserEmbeddings:
        """Encode users from the training graph. A transductive model does not read `histories`."""
        cf = self.histories @ items.cf_inputs
        attribute, gate = self._encode_user_attributes(items, self.histories)
        embeddings = UserEmbeddings(
            cf * self._user_factors + self._compute_user_id_embeddings(), attribute, gate
        )
        return embeddings if users is None else embeddings.select_rows(users)

    def create_objective(self, rank: int = 0, world_size: int = 1) -> Objective:
        return BPR(self, self.config, rank, world_size)

    def create_optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=learning_rate, fused=True)

    def export_embeddings(self, user_keys: Ints) -> ExportedEmbeddings:
        exported = self._export_shared_arrays(
            Formula(
                unit_length=False,
                cf_length=1,
                attribute_length=1,
                attributes_once=True,
                gate_by_frequency=self.config.gate_pooling == "weighted",
                gated=self.config.deconfounding,
            )
        )
        user_embeddings = [self._compute_user_id_embeddings()]
        if self.attribute_head:
            user_embeddings.append(self.attribute_head.user_embeddings / 2)
        exported.user_keys, exported.user_embeddings = user_keys, to_array(torch.cat(user_embeddings, dim=1))
        return exported

    def _compute_user_id_embeddings(self) -> Tensor:
        """Return layer 0's share of u_cf."""
        assert self.encoder.user_embeddings is not None
        return self.encoder.user_embeddings / (self.config.layers + 1)


def create_paper_kgcr(
    config: PaperKGCRConfig, interactions: Any, graph: KnowledgeGraph, device: torch.device
) -> PaperKGCR:
    encoder = LightGCN(interactions, config, create_xavier_embeddings, device, has_user_embeddings=True)
    return PaperKGCR(encoder, interactions, graph, config, device)
