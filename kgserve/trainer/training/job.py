"""The inputs of the training loop, and its error. This module does not import torch."""

from dataclasses import dataclass, field
from typing import Any

from kgserve.index.arrays import Ints
from kgserve.store.errors import UserError
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.sequences import NextEventCases, Sequences
from kgserve.trainer.models.config import EmbeddingConfig
from kgserve.trainer.training.weights import Weights


class TrainingDivergedError(UserError):
    """The loss or a parameter became non-finite or implausibly large."""


@dataclass
class TrainingJob:
    """One run of the training loop, with everything that another rank needs to take part."""

    config: EmbeddingConfig
    seed: int
    interactions: Any  # CSR [users, rows] of weights
    graph: KnowledgeGraph
    entity_keys: Weights
    epochs: int
    rate_factor: float = 1  # multiplies config.learning_rate
    initial_weights: Weights | None = None
    completed_epochs: int = 0  # in the interrupted run that this job resumes
    sequences: Sequences | None = None  # the same pairs in order, for training on the next event
    curves: dict[str, list[float]] = field(
        default_factory=lambda: {"loss": [], "epoch": [], "recall": [], "ndcg": []}
    )


@dataclass
class ValidationSet:
    """The users whose metrics decide early stopping."""

    users: Ints
    inputs: Any  # CSR [users, rows] of weights
    targets: Any  # binary CSR [users, rows]
    next_events: NextEventCases | None = None  # for fitting the weights for lag and time gap
