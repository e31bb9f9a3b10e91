"""The settings of the encoders and losses that models are composed from."""

from typing import Literal

from kgserve.trainer.models.config import (
    AttributeHeadConfig,
    EmbeddingConfig,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Probability,
)


class SampledSoftmaxConfig(AttributeHeadConfig, frozen=True):
    objective: Literal["auto", "next_event", "denoising"] = "auto"
    """`auto` is `next_event` if events have timestamps and `recency` is not set."""
    id_dropout: Probability = 0.3
    """With `next_event`, the probability that a step represents an item by its attributes alone."""
    steps_per_epoch: PositiveInt = 9
    """The number of batches into which the users are divided."""
    negative_count: PositiveInt = 1024
    """The number of negatives that all users of a step share."""
    history_dropout: Probability = 0.3
    """With `denoising`, the probability that an item is dropped from its user's input in a step."""
    input_target_weight: NonNegativeFloat = 0.7
    """With `denoising`, the loss weight of a target that is also in the input. Other targets have 1."""

    def predicts_next_event(self, has_timestamps: bool) -> bool:
        if self.objective == "auto":
            return has_timestamps and self.recency is None
        return self.objective == "next_event"


class BPRConfig(AttributeHeadConfig, frozen=True):
    batch_size: PositiveInt = 1024
    """The number of interactions per step, over all ranks."""


class ContrastiveConfig(EmbeddingConfig, frozen=True):
    contrastive_weight: NonNegativeFloat = 0.06
    """The weight of the contrastive loss. 0 disables it."""
    contrastive_temperature: PositiveFloat = 0.2
    """The temperature of InfoNCE."""
    link_dropout: Probability = 0.5
    """The probability that a view drops an item-attribute link."""
    guided_dropping: bool = True
    """Whether a view keeps more interactions of items whose embeddings are consistent across the views."""
    min_consistency: Probability = 0.3
    """The lower bound on an item's consistency, after min-max scaling."""


class KnowledgeAttentionConfig(EmbeddingConfig, frozen=True):
    links_per_item: PositiveInt | None = None
    """The number of each item's links that are sampled for attention. None uses all."""
    attention_dropout: Probability = 0
    """The dropout rate on the attention weights."""


class GraphAttributeHeadConfig(AttributeHeadConfig, frozen=True):
    user_attribute_graph: bool = True
    """Whether u includes a convolution over the user-attribute graph."""
    item_attribute_graph: bool = True
    """Whether i includes a convolution over the item-attribute graph."""
    gate_pooling: Literal["weighted", "mean", "mlp"] = "mean"
    """How ā pools a user's attributes: weighted by frequency, as a mean, or as a mean after an MLP."""
