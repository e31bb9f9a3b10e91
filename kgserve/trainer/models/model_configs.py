"""The settings and defaults of each embedding model.

They are separate from the models because the trainer's main process loads FAISS and must not import torch.
"""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from kgserve.trainer.models.component_configs import (
    BPRConfig,
    ContrastiveConfig,
    GraphAttributeHeadConfig,
    KnowledgeAttentionConfig,
    SampledSoftmaxConfig,
)
from kgserve.trainer.models.config import (
    EmbeddingDim,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Probability,
)


class KGCRConfig(SampledSoftmaxConfig, frozen=True):
    MODEL_FACTORY: ClassVar[str] = "kgserve.trainer.models.kgcr:create_kgcr"
    FINE_TUNING_RATE_FACTOR: ClassVar[float] = 0.3

    model: Literal["kgcr", "kgcl"] = "kgcr"
    layer_gain: Annotated[float, Field(gt=0, le=100)] = 3
    """Multiplies the adjacency matrix, so that each LightGCN layer outweighs the previous one."""
    temperature: PositiveFloat = 0.12
    """The softmax temperature, which divides the cosine similarities."""


class KGCLConfig(KGCRConfig, ContrastiveConfig, KnowledgeAttentionConfig, frozen=True):
    MODEL_FACTORY: ClassVar[str] = "kgserve.trainer.models.kgcl:create_kgcl"

    model: Literal["kgcl"] = "kgcl"


class PaperKGCRConfig(GraphAttributeHeadConfig, BPRConfig, frozen=True):
    """The paper's defaults. The base classes document the fields."""

    MODEL_FACTORY: ClassVar[str] = "kgserve.trainer.models.kgcr_paper:create_paper_kgcr"

    model: Literal["kgcr", "kgcl"] = "kgcr"
    recipe: Literal["paper"] = "paper"
    paths: bool = False
    embedding_dim: EmbeddingDim = 64
    epochs: PositiveInt = 400
    early_stopping_rounds: PositiveInt = 10
    learning_rate: PositiveFloat = 1e-3
    l2: NonNegativeFloat = 1e-4
    transe_steps: NonNegativeInt = 200
    gate_loss_weight: NonNegativeFloat = 0.1


class PaperKGCLConfig(PaperKGCRConfig, ContrastiveConfig, KnowledgeAttentionConfig, frozen=True):
    """The paper's defaults, where they differ from KGCR's. The base classes document the fields."""

    MODEL_FACTORY: ClassVar[str] = "kgserve.trainer.models.kgcl_paper:create_paper_kgcl"

    model: Literal["kgcl"] = "kgcl"
    batch_size: PositiveInt = 2048
    attribute_head: bool = False
    transe_steps: NonNegativeInt = 20
    links_per_item: PositiveInt | None = 10
    attention_dropout: Probability = 0.4
    contrastive_weight: NonNegativeFloat = 0.1
