"""The objective for events without an order: predict a user's whole history from a random part of it."""

from collections.abc import Iterator

import numpy as np
import torch

from kgserve.trainer.models.base import EmbeddingModel
from kgserve.trainer.models.component_configs import SampledSoftmaxConfig
from kgserve.trainer.models.losses.sampled_softmax import SampledSoftmax, SoftmaxBatch, split_users

HISTORY_LENGTH_EXPONENT = 0.5
"""A pair's loss is divided by its user's history length to this power, so heavy users do not dominate."""


class DenoisingSoftmax(SampledSoftmax):
    """The users of each batch are fixed, and each step drops other items from their inputs."""

    def __init__(
        self, model: EmbeddingModel, config: SampledSoftmaxConfig, rank: int = 0, world_size: int = 1
    ) -> None:
        super().__init__(model, config, world_size)
        users, random = np.arange(model.interactions.shape[0]), np.random.default_rng(0)
        self.batches = [
            self._build_batch(each) for each in split_users(users, self.step_count, rank, world_size, random)
        ]

    def _build_batch(self, users: np.ndarray) -> SoftmaxBatch:
        histories = self._model.interactions[users].sorted_indices()
        lengths = np.diff(histories.indptr)
        length_factors = np.repeat(np.maximum(lengths, 1) ** -HISTORY_LENGTH_EXPONENT, lengths)
        return SoftmaxBatch.from_scipy(
            users, histories, np.sqrt(histories.data) * length_factors, self._model.device
        )

    def sample_batches(self) -> Iterator[SoftmaxBatch]:
        for index in torch.randperm(self.step_count).tolist():
            batch, config = self.batches[index], self._config
            is_input = torch.rand_like(batch.inputs.values) >= config.history_dropout
            yield batch._replace(
                inputs=batch.inputs.with_values(batch.inputs.values * is_input),
                target_weights=batch.target_weights * torch.where(is_input, config.input_target_weight, 1),
            )
