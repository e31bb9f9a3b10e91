"""The tuned recipe's loss: sampled softmax with shared negatives, in a few large steps per epoch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from kgserve.trainer.models.base import EmbeddingModel, EncodedItems
from kgserve.trainer.models.component_configs import SampledSoftmaxConfig
from kgserve.trainer.models.losses.gate import compute_gate_loss
from kgserve.trainer.models.matrix_operations import SparseMatrix, copy_to_device, dot_all_pairs
from kgserve.trainer.models.scoring import ItemEmbeddings, UserEmbeddings, compute_scores

CHUNK_USERS = {"cpu": 512, "cuda": 65_536}
"""On a CPU a chunk's logits fit in the cache. On a GPU large chunks minimize kernel launches."""
NEGATIVE_EXPONENT = 0.5
"""Negatives are sampled in proportion to popularity to this power."""


class SoftmaxBatch(NamedTuple):
    """One row for each query. Its entries are its inputs and its targets, and none of them is a negative."""

    users: Tensor
    inputs: SparseMatrix  # 0 for an entry that is only a target
    target_weights: Tensor  # each entry's loss weight
    chunks: list[tuple[slice, slice]]  # a range of the rows, and the range of their entries

    @classmethod
    def from_scipy(
        cls, users: np.ndarray, inputs: Any, target_weights: np.ndarray, device: torch.device
    ) -> "SoftmaxBatch":
        """`inputs` must have sorted indices. `target_weights` are scaled to sum to 1."""
        bounds = [*range(0, len(users), CHUNK_USERS[device.type]), len(users)]
        return cls(
            copy_to_device(users, device),
            SparseMatrix.from_scipy(inputs, device),
            copy_to_device((target_weights / target_weights.sum()).astype(np.float32), device),
            [
                (slice(start, end), slice(*inputs.indptr[[start, end]].tolist()))
                for start, end in pairwise(bounds)
            ],
        )


def split_users(
    users: np.ndarray, step_count: int, rank: int, world_size: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Shuffle `users` and return this rank's `step_count` batches. They repeat if fewer than the ranks."""
    shuffled = users[random.permutation(max(len(users), world_size)) % len(users)]
    return np.array_split(shuffled, step_count * world_size)[rank::world_size]


def compute_inclusion_probabilities(weights: np.ndarray, sample_size: int) -> np.ndarray:
    """Return probabilities that sum to `sample_size` and are proportional to `weights`, but capped at 1."""
    probabilities = np.zeros(len(weights))
    while (uncapped := (probabilities < 1) & (weights > 0)).any():
        remaining_size = sample_size - np.sum(probabilities >= 1)
        probabilities[uncapped] = weights[uncapped] * remaining_size / weights[uncapped].sum()
        if probabilities[uncapped].max() <= 1:
            break
    return probabilities.clip(max=1)


class NegativeSampler:
    """Draws `sample_size` distinct items of `interactions`, by systematic sampling."""

    def __init__(self, interactions: Any, sample_size: int, device: torch.device) -> None:
        weights = np.bincount(interactions.indices, minlength=interactions.shape[1]) ** NEGATIVE_EXPONENT
        self._sample_size = min(sample_size, int(np.count_nonzero(weights)))
        self._probabilities = copy_to_device(
            compute_inclusion_probabilities(weights, self._sample_size), device
        )
        self.log_probabilities = self._probabilities.clamp(min=1e-12).log().float()

    def sample_rows(self) -> Tensor:
        device = self._probabilities.device
        order = torch.randperm(len(self._probabilities), device=device)
        offset = torch.rand(1, device=device, dtype=torch.float64)
        points = torch.arange(self._sample_size, device=device) + offset
        return order[torch.searchsorted(self._probabilities[order].cumsum(0)[:-1], points, right=True)]


class SampledSoftmax(ABC):
    """The loss of each target against negatives that a step shares. A subclass chooses inputs and targets."""

    blas_threads: int | None = 1

    def __init__(self, model: EmbeddingModel, config: SampledSoftmaxConfig, world_size: int) -> None:
        self._model, self._config = model, config
        self.step_count: int = max(min(config.steps_per_epoch, model.interactions.shape[0] // world_size), 1)
        self.sampler = NegativeSampler(model.interactions, config.negative_count, model.device)

    @abstractmethod
    def sample_batches(self) -> Iterator[SoftmaxBatch]:
        """Yield the `step_count` batches of an epoch."""

    def run_epoch(self) -> Iterator[Tensor]:
        with ThreadPoolExecutor(
            torch.get_num_threads(), initializer=torch.set_num_threads, initargs=(1,)
        ) as pool:
            for batch in self.sample_batches():
                yield self._run_step(batch, pool)

    def _encode_items(self, batch: SoftmaxBatch) -> EncodedItems:
        return self._model.encode_items()

    def _run_step(self, batch: SoftmaxBatch, pool: ThreadPoolExecutor) -> Tensor:
        model, config, histories = self._model, self._config, batch.inputs
        encoded = self._encode_items(batch)
        users = model.encode_users(encoded, histories, batch.users)
        users = users.subtract_mean_user(model.compute_mean_user(users))
        # The logQ correction makes the sampled softmax approximate the softmax over all items.
        items = encoded.outputs._replace(bias=encoded.outputs.bias - self.sampler.log_probabilities)
        positive_logits, positive_gates = compute_scores(
            users, items, items.bias.index_select(0, histories.columns), histories.dot_at_entries
        )
        negative_rows = self.sampler.sample_rows()
        negatives = items.select_rows(negative_rows)
        losses, gradients = self._differentiate_softmax(
            batch, users, positive_logits, negatives, negative_rows, pool
        )
        roots = [
            (tensor, gradient)
            for tensor, gradient in zip([*users, positive_logits, *negatives], gradients, strict=True)
            if tensor.numel()
        ]

        auxiliary_losses = []
        if (model_loss := model.compute_auxiliary_loss(batch.users, negative_rows)) is not None:
            auxiliary_losses.append(model_loss)
        if positive_gates is not None and config.gate_loss_weight:
            negative_of_user = torch.randint_like(batch.users, len(negative_rows))
            negative_gates = (users.gate * negatives.attribute.index_select(0, negative_of_user)).sum(dim=1)
            auxiliary_losses.append(
                compute_gate_loss(positive_gates, negative_gates.index_select(0, histories.rows), config)
            )
        roots += [(loss, torch.ones_like(loss)) for loss in auxiliary_losses]
        torch.autograd.backward([tensor for tensor, _ in roots], [gradient for _, gradient in roots])
        return torch.stack([*losses, *auxiliary_losses]).detach().sum()

    def _differentiate_softmax(
        self,
        batch: SoftmaxBatch,
        users: UserEmbeddings,
        positive_logits: Tensor,
        negatives: ItemEmbeddings,
        negative_rows: Tensor,
        pool: ThreadPoolExecutor,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return each chunk's loss, and the total's gradients for [*users, positive_logits, *negatives].

        Each chunk is differentiated at once, so the [users, negatives] logits are never held in full.
        """
        histories, negative_count = batch.inputs, len(negative_rows)
        negative_index_of_row = torch.full_like(self.sampler.log_probabilities, -1, dtype=torch.int64)
        negative_index_of_row.index_copy_(
            0, negative_rows, torch.arange(negative_count, device=negative_rows.device)
        )
        negative_index_of_entry = negative_index_of_row[histories.columns]

        def differentiate_chunk(chunk: tuple[slice, slice]) -> tuple[Tensor, ...]:
            user_range, entry_range = chunk
            chunk_users = UserEmbeddings(*(_create_leaf(tensor[user_range]) for tensor in users))
            chunk_positives = _create_leaf(positive_logits[entry_range])
            chunk_negatives = ItemEmbeddings(*map(_create_leaf, negatives))
            logits, _ = compute_scores(chunk_users, chunk_negatives, chunk_negatives.bias, dot_all_pairs)
            # Mask the negatives that are in the user's own history.
            entry_users, columns = (
                histories.rows[entry_range] - user_range.start,
                negative_index_of_entry[entry_range],
            )
            logits.view(-1).index_add_(
                0, entry_users * negative_count + columns.clamp(min=0), -1e4 * (columns >= 0)
            )
            log_partitions = logits.logsumexp(dim=1).index_select(0, entry_users)
            loss = (softplus(log_partitions - chunk_positives) * batch.target_weights[entry_range]).sum()
            leaves = [*chunk_users, chunk_positives, *chunk_negatives]
            return loss.detach(), *torch.autograd.grad(loss, leaves, materialize_grads=True)

        losses, *gradients = zip(*pool.map(differentiate_chunk, batch.chunks), strict=True)
        # Users and positives are partitioned among the chunks, while all chunks share the negatives.
        partitioned, shared = gradients[: -len(negatives)], gradients[-len(negatives) :]
        return list(losses), [*map(torch.cat, partitioned), *(sum(parts[1:], parts[0]) for parts in shared)]


def _create_leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_()
