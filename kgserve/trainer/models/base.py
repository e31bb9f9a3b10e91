"""The interface between an embedding model, its objective and the training loop."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from kgserve.index.arrays import Floats, Ints
from kgserve.index.manifest import Formula
from kgserve.trainer.data.graph import KnowledgeGraph
from kgserve.trainer.data.sequences import NextEventCases, Sequences
from kgserve.trainer.models.config import AttributeHeadConfig, EmbeddingConfig
from kgserve.trainer.models.embeddings import ExportedEmbeddings
from kgserve.trainer.models.encoders.attribute_head import AttributeHead
from kgserve.trainer.models.encoders.lightgcn import LightGCN
from kgserve.trainer.models.matrix_operations import SparseMatrix
from kgserve.trainer.models.scoring import ItemEmbeddings, UserEmbeddings


class Objective(Protocol):
    """A training objective: it forms batches, and backpropagates its loss on each."""

    step_count: int
    """The number of steps in an epoch, which must be equal on all ranks."""
    blas_threads: int | None
    """The limit on BLAS threads during an epoch, for an objective that has a thread pool of its own."""

    def run_epoch(self) -> Iterator[Tensor]:
        """For each step, accumulate gradients in the model and yield the loss. The caller updates weights."""


class EncodedItems(NamedTuple):
    """The item side of one forward pass."""

    outputs: ItemEmbeddings  # what users' embeddings are multiplied by
    cf_inputs: Tensor  # what each item of a history adds to u_cf
    attribute_inputs: Tensor  # what `AttributeHead.encode_users` aggregates


class EmbeddingModel(nn.Module, ABC):
    """A collaborative encoder and an optional attribute head, scored by `compute_scores`."""

    encoder: LightGCN
    attribute_head: AttributeHead | None

    def __init__(self, interactions: Any, config: AttributeHeadConfig, device: torch.device) -> None:
        super().__init__()
        self.config, self.device, self.interactions = config, device, interactions
        self.histories = SparseMatrix.from_scipy(interactions, device)

    @abstractmethod
    def encode_items(self, user_factors: Tensor | None = None) -> EncodedItems:
        """Run the encoder, with the argument `user_factors`, and the attribute head over the whole graph."""

    @abstractmethod
    def encode_users(
        self, items: EncodedItems, histories: SparseMatrix | None = None, users: Tensor | None = None
    ) -> UserEmbeddings:
        """Return the embeddings of `users`, whose input events are `histories`. Both default to all users."""

    @abstractmethod
    def create_objective(self, rank: int = 0, world_size: int = 1) -> Objective:
        """Return the objective over this rank's shard of the training data."""

    @abstractmethod
    def create_optimizer(self, learning_rate: float) -> torch.optim.Optimizer: ...

    @abstractmethod
    def export_embeddings(self, user_keys: Ints) -> ExportedEmbeddings:
        """Return the arrays and the formula with which kgserve.index reproduces this model's scores."""

    def attach_sequences(self, sequences: Sequences, graph: KnowledgeGraph) -> None:
        """Add the parameters for training on the next event, and make that the objective."""
        raise NotImplementedError

    def fit_sequence_weights(self, cases: NextEventCases) -> None:
        """Fit the weights for lag and time gap. Requires `attach_sequences`."""
        raise NotImplementedError

    def initialize_parameters(self, graph: KnowledgeGraph) -> None:
        """Pretrain the parameters of a run that has no initial weights."""
        if self.attribute_head and self.config.transe_steps:
            # torch-geometric takes seconds to import.
            from kgserve.trainer.models.encoders.transe import train_transe

            config = self.config
            self.attribute_head.copy_pretrained(
                *train_transe(graph, config.attribute_dim, config.transe_steps, self.device)
            )

    def get_rate_factor(self, progress: float) -> float:
        """Return the learning rate's multiplier when the fraction `progress` of the run is complete."""
        return 1

    def get_validation_interval(self, epochs: int) -> int:
        """Return the number of epochs between validations, in a run of `epochs`."""
        return 1

    def start_epoch(self) -> None:
        """Do any work that precedes the objective's steps in each epoch."""

    def compute_auxiliary_loss(self, users: Tensor, items: Tensor) -> Tensor | None:
        """Return the model's addition to the loss of a step on these user and item rows."""
        return None

    def compute_mean_user(self, users: UserEmbeddings) -> Tensor:
        """Return mean(u), so that s_i = mean(u)·i; or zeros if counterfactual=false."""
        return users.attribute.detach().mean(dim=0) * self.config.counterfactual

    def _encode_item_attributes(self, cf: Tensor) -> tuple[Tensor, Tensor]:
        """Return the attribute head's forward pass, or tensors with the rows of `cf` and no columns."""
        return self.attribute_head() if self.attribute_head else (cf[:, :0], cf[:, :0])

    def _encode_user_attributes(self, items: EncodedItems, histories: SparseMatrix) -> tuple[Tensor, Tensor]:
        """Return u and ā, with no columns where the model lacks them."""
        if not self.attribute_head:
            empty = items.cf_inputs.new_empty(histories.row_count, 0)
            return empty, empty
        attribute, gate = self.attribute_head.encode_users(histories, items.attribute_inputs)
        return attribute, gate if self.config.deconfounding else gate[:, :0]

    @torch.no_grad()
    def _export_shared_arrays(self, formula: Formula) -> ExportedEmbeddings:
        self.eval()
        head, items = self.attribute_head, self.encode_items()
        empty = items.cf_inputs[:0, :0]
        return ExportedEmbeddings(
            cf=to_array(items.outputs.cf),
            bias=to_array(items.outputs.bias),
            cf_input=to_array(items.cf_inputs),
            attribute=to_array(items.outputs.attribute),
            id_embedding=to_array(head.compute_id_embeddings() if head else items.outputs.attribute),
            attribute_embeddings=to_array(head.attribute_embeddings if head else empty),
            gate_embeddings=to_array(head.compute_gate_embeddings() if head else empty),
            user_weight=to_array(head.user_factors if head else empty.flatten()),
            item_weight=to_array(head.item_factors if head else empty.flatten()),
            mean_user=to_array(self.compute_mean_user(self.encode_users(items))),
            formula=formula,
        )


def create_model(
    config: EmbeddingConfig, interactions: Any, graph: KnowledgeGraph, device: torch.device
) -> EmbeddingModel:
    """Return a randomly initialized model for `interactions`, a CSR array of shape [users, rows]."""
    model: EmbeddingModel = pkgutil.resolve_name(config.MODEL_FACTORY)(config, interactions, graph, device)
    return model


def to_array(tensor: Tensor) -> Floats:
    """Return a NumPy copy of `tensor`."""
    return tensor.detach().cpu().numpy().copy()
