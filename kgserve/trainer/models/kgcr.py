"""KGCR with the tuned recipe: the default model."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kgserve.index.arrays import Ints
from kgserve.index.manifest import Formula
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.informativeness import compute_informativeness, count_cooccurrences
from kgserve.trainer.data.sequences import NextEventCases, Sequences
from kgserve.trainer.data.sparse import compute_degrees
from kgserve.trainer.models.base import EmbeddingModel, EncodedItems, Objective, to_array
from kgserve.trainer.models.embeddings import ExportedEmbeddings
from kgserve.trainer.models.encoders.attribute_head import InductiveAttributeHead
from kgserve.trainer.models.encoders.lightgcn import LightGCN, create_normal_embeddings
from kgserve.trainer.models.encoders.sequence import SequenceEncoder
from kgserve.trainer.models.losses.denoising import DenoisingSoftmax
from kgserve.trainer.models.losses.next_event import NextEventSoftmax
from kgserve.trainer.models.losses.sequence_weights import fit_sequence_weights
from kgserve.trainer.models.matrix_operations import SparseMatrix, normalize_l2
from kgserve.trainer.models.model_configs import KGCRConfig
from kgserve.trainer.models.scoring import ItemEmbeddings, UserEmbeddings

ATTRIBUTE_NORM = 0.5
"""The norm of u relative to that of u_cf."""
POPULARITY_PRIOR = 0.3
"""An item's bias is a learned offset from this times its centred log-popularity."""
INPUT_POPULARITY_EXPONENT = 0.3
"""An item's input embedding is divided by its popularity to this power."""
INPUT_OFFSET_SCALE = 2
BIAS_RATE_FACTOR = 0.4
VALIDATIONS_PER_RUN = 5
FULL_NORM_INFORMATIVENESS = 0.3
"""A less informative attribute starts with a shorter embedding, as any shared one makes items similar."""


class KGCR(EmbeddingModel):
    """Users have no parameters: training computes their embeddings from histories, as serving does."""

    config: KGCRConfig

    def __init__(
        self,
        encoder: LightGCN,
        interactions: Any,
        graph: KnowledgeGraph,
        config: KGCRConfig,
        device: torch.device,
    ) -> None:
        super().__init__(interactions, config, device)
        self.encoder = encoder
        has_head = config.attribute_head and graph.shared_count
        self.attribute_head = (
            InductiveAttributeHead(graph, config.attribute_dim, device) if has_head else None
        )
        self.item_bias = nn.Parameter(torch.zeros(interactions.shape[1]))
        # The offsets give items separate input and output embeddings.
        self.input_offsets = nn.Parameter(torch.zeros(interactions.shape[1], config.embedding_dim))
        log_popularity = np.log(compute_degrees(interactions.sign(), 0))
        bias_prior = POPULARITY_PRIOR * (log_popularity - log_popularity.mean())
        input_factors = np.exp(-INPUT_POPULARITY_EXPONENT * log_popularity)[:, None]
        self._bias_prior = torch.from_numpy(bias_prior).to(device)
        self._input_factors = torch.from_numpy(input_factors).to(device)
        self.sequence_encoder: SequenceEncoder | None = None
        self.to(device)

    def attach_sequences(self, sequences: Sequences, graph: KnowledgeGraph) -> None:
        config, self._sequences = self.config, sequences
        self.sequence_encoder = SequenceEncoder(
            self.interactions, graph, config.embedding_dim, config.id_dropout, self.device
        ).to(self.device)

    def fit_sequence_weights(self, cases: NextEventCases) -> None:
        assert self.sequence_encoder
        fit_sequence_weights(self, self.sequence_encoder, cases)

    def initialize_parameters(self, graph: KnowledgeGraph) -> None:
        self.encoder.initialize_from_singular_vectors()
        super().initialize_parameters(graph)
        if self.attribute_head:
            informativeness = compute_informativeness(count_cooccurrences(self.interactions, graph), graph)
            factors = np.minimum(informativeness[: graph.shared_count, None] / FULL_NORM_INFORMATIVENESS, 1)
            self.attribute_head.attribute_embeddings.data *= torch.from_numpy(factors).to(self.device)

    def encode_items(self, user_factors: Tensor | None = None) -> EncodedItems:
        output_sum, input_sum = self.encoder(user_factors)
        attribute, attribute_inputs = self._encode_item_attributes(output_sum)
        input_sum = input_sum.add(self.input_offsets, alpha=INPUT_OFFSET_SCALE)
        if self.sequence_encoder:
            output_sum, input_sum = self.sequence_encoder.add_attributes(output_sum, input_sum)
        outputs = ItemEmbeddings(normalize_l2(output_sum), attribute, self.item_bias + self._bias_prior)
        return EncodedItems(outputs, input_sum * self._input_factors, attribute_inputs)

    def encode_users(
        self, items: EncodedItems, histories: SparseMatrix | None = None, users: Tensor | None = None
    ) -> UserEmbeddings:
        histories, temperature = histories or self.histories, self.config.temperature
        cf = histories @ items.cf_inputs
        attribute, gate = self._encode_user_attributes(items, histories)
        return UserEmbeddings(
            normalize_l2(cf) / temperature, attribute * (ATTRIBUTE_NORM / temperature), gate
        )

    def create_objective(self, rank: int = 0, world_size: int = 1) -> Objective:
        if self.sequence_encoder:
            return NextEventSoftmax(
                self, self.sequence_encoder, self._sequences, self.config, rank, world_size
            )
        return DenoisingSoftmax(self, self.config, rank, world_size)

    def create_optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        embeddings = [parameter for parameter in self.parameters() if parameter is not self.item_bias]
        groups: list[dict[str, Any]] = [
            {"params": embeddings, "weight_decay": self.config.l2},
            {"params": [self.item_bias], "weight_decay": 0, "lr": BIAS_RATE_FACTOR * learning_rate},
        ]
        return torch.optim.AdamW(groups, lr=learning_rate, betas=(0.9, 0.99), fused=True)

    def get_rate_factor(self, progress: float) -> float:
        return 1 - progress

    def get_validation_interval(self, epochs: int) -> int:
        return math.ceil(epochs / VALIDATIONS_PER_RUN)

    def export_embeddings(self, user_keys: Ints) -> ExportedEmbeddings:
        config, sequence_encoder = self.config, self.sequence_encoder
        embeddings = self._export_shared_arrays(
            Formula(
                unit_length=True,
                cf_length=1 / config.temperature,
                attribute_length=ATTRIBUTE_NORM / config.temperature,
                attributes_once=False,
                gate_by_frequency=True,
                gated=config.deconfounding,
                sequence_weights=sequence_encoder.export_weights() if sequence_encoder else None,
            )
        )
        if sequence_encoder:
            embeddings.attribute_cf_embeddings = to_array(sequence_encoder.attribute_embeddings)
        return embeddings


def create_kgcr(config: KGCRConfig, interactions: Any, graph: KnowledgeGraph, device: torch.device) -> KGCR:
    encoder = LightGCN(interactions, config, create_normal_embeddings, device, gain=config.layer_gain)
    return KGCR(encoder, interactions, graph, config, device)
