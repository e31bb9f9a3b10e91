"""The papers' objective: Bayesian personalized ranking on mini-batches (KGCR eq. 14 to 16)."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from kgserve.index.arrays import expand_indptr
from kgserve.trainer.models.base import EmbeddingModel
from kgserve.trainer.models.component_configs import BPRConfig
from kgserve.trainer.models.losses.gate import compute_gate_loss
from kgserve.trainer.models.matrix_operations import dot_rowwise
from kgserve.trainer.models.scoring import compute_scores

RESAMPLING_ROUNDS = 3


class BPR:
    """Ranks each interaction above one uniformly sampled negative."""

    blas_threads: int | None = None

    def __init__(self, model: EmbeddingModel, config: BPRConfig, rank: int = 0, world_size: int = 1) -> None:
        self._model, self._config = model, config
        interactions = model.interactions
        self._row_count: int = interactions.shape[1]
        # Each pair is packed as user × row_count + row.
        pairs = np.sort(expand_indptr(interactions.indptr) * self._row_count + interactions.indices)
        self._pairs = torch.from_numpy(pairs).to(model.device)
        self._shard = self._pairs[rank::world_size]
        self.step_count = math.ceil(len(pairs) / config.batch_size)

    def run_epoch(self) -> Iterator[Tensor]:
        shuffled = self._shard[torch.randperm(len(self._shard), device=self._shard.device)]
        for pairs in shuffled.tensor_split(self.step_count):
            users, positives = pairs // self._row_count, pairs % self._row_count
            loss = self.compute_loss(users, positives, self.sample_negatives(users))
            loss.backward()  # type: ignore[no-untyped-call]
            yield loss.detach()

    def sample_negatives(self, users: Tensor) -> Tensor:
        """Return one item per user. One in the user's history is resampled up to RESAMPLING_ROUNDS times."""
        items = torch.randint_like(users, self._row_count)
        for _ in range(RESAMPLING_ROUNDS):
            pairs = users * self._row_count + items
            is_positive = self._pairs[torch.searchsorted(self._pairs[:-1], pairs)] == pairs
            items = torch.where(is_positive, torch.randint_like(users, self._row_count), items)
        return items

    def compute_loss(self, users: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
        """Return BPR, plus the gate loss, L2 on the batch's embeddings and the model's auxiliary loss."""
        model, config = self._model, self._config
        encoded = model.encode_items()
        user_embeddings = model.encode_users(encoded, users=users)
        (positive_scores, positive_gates), (negative_scores, negative_gates) = (
            compute_scores(user_embeddings, items, items.bias, dot_rowwise)
            for items in (encoded.outputs.select_rows(positives), encoded.outputs.select_rows(negatives))
        )
        loss = softplus(negative_scores - positive_scores).mean()
        if positive_gates is not None and negative_gates is not None:
            loss = loss + compute_gate_loss(positive_gates, negative_gates, config)
        batch_rows = {"user_embeddings": users, "item_embeddings": torch.cat([positives, negatives])}
        for name, parameter in model.named_parameters():
            if (rows := batch_rows.get(name.rpartition(".")[2])) is not None:
                loss = loss + config.l2 * parameter.index_select(0, rows).square().sum() / (2 * len(users))
        auxiliary_loss = model.compute_auxiliary_loss(users, positives)
        return loss if auxiliary_loss is None else loss + auxiliary_loss
