"""The settings that models share. model_configs.py adds each model's own, and overrides defaults."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, Field

Probability = Annotated[float, Field(ge=0, lt=1)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
PositiveInt = Annotated[int, Field(gt=0)]
NonNegativeInt = Annotated[int, Field(ge=0)]
EmbeddingDim = Annotated[int, Field(ge=0, le=2048)]
MAX_DEFAULT_TABLE_SIZE = 100_000_000
"""The limit on rows × the default embedding_dim. Training holds about twenty arrays of that size."""


class ModelConfig(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True):
    """The settings of every model. Run options, such as the seed and the device, are not settings."""

    model: Literal["kgcr", "kgcl", "paths"]
    """The value of `--model`."""
    recipe: Literal["tuned", "paper"] = "tuned"
    """The value of `--recipe`."""
    graph: bool = True
    """Whether to use item attributes."""
    recency: PositiveFloat | None = None
    """The number of later items that halves an item's weight in a history. None fits it by validation."""
    paths: bool = True
    """Whether to fit and serve SLIM and attribute kNN."""
    neighbour_count: Annotated[int, Field(ge=2, le=1000)] = 100
    """The number of neighbours per item in SLIM and attribute kNN."""

    def with_default_dimensions(self, pair_count: int, row_count: int) -> Self:
        """Return the config with any size that depends on the data set filled in."""
        return self

    def predicts_next_event(self, has_timestamps: bool) -> bool:
        """Return whether the model trains on sequences, and learns weights for lag and time gap."""
        return False


class EmbeddingConfig(ModelConfig, frozen=True):
    """The settings of every model that is trained by gradient descent."""

    MODEL_FACTORY: ClassVar[str]
    """The `module:function` that `base.create_model` imports and calls. The module imports torch."""
    FINE_TUNING_RATE_FACTOR: ClassVar[float] = 1
    """Multiplies `learning_rate` in a warm start and in a refit."""

    embedding_dim: EmbeddingDim = 0
    """The dimension of u_cf and i_cf. 0 derives it from the size of the data set."""
    layers: Annotated[int, Field(ge=0, le=8)] = 3
    """The number of LightGCN layers."""
    epochs: PositiveInt = 20
    """The maximum number of epochs."""
    early_stopping_rounds: PositiveInt = 3
    """Training stops after this many validations without an improvement."""
    learning_rate: PositiveFloat = 0.008
    """Adam's initial learning rate."""
    l2: NonNegativeFloat = 0
    """The L2 penalty: AdamW's weight decay, or in the papers' recipes a loss on the batch's embeddings."""

    def with_default_dimensions(self, pair_count: int, row_count: int) -> Self:
        """Replace embedding_dim=0 with about sqrt(pair_count) / 3, as a multiple of 32 from 32 to 256."""
        multiple = min(round(pair_count**0.5 / 96), 8, MAX_DEFAULT_TABLE_SIZE // (32 * max(row_count, 1)))
        return self.model_copy(update={"embedding_dim": self.embedding_dim or 32 * max(multiple, 1)})


class AttributeHeadConfig(EmbeddingConfig, frozen=True):
    """The settings of KGCR's attribute term (g − s_i)σ(h), which any embedding model can include."""

    attribute_head: bool = True
    """Whether the score includes the attribute term."""
    attribute_dim: Annotated[int, Field(gt=0, le=2048)] = 64
    """The dimension of the attribute embeddings."""
    transe_steps: NonNegativeInt = 20
    """The number of TransE steps that initialize the attribute embeddings."""
    deconfounding: bool = True
    """Whether the term is multiplied by the gate σ(h)."""
    counterfactual: bool = True
    """Whether s_i, the mean of g over users, is subtracted."""
    gate_loss: Literal["sigmoid", "max", "log"] = "sigmoid"
    """The form of the loss on h: KGCR eq. 15, or one of its two variants in eq. 23."""
    gate_loss_weight: NonNegativeFloat = 0.02
    """α, the weight of the loss on h."""
    gate_loss_margin: NonNegativeFloat = 0.4
    """The margin of the `sigmoid` and `max` forms."""
