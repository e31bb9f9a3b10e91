"""The objective for events that have an order: predict a user's next items from those before them."""

from collections.abc import Iterator

import numpy as np
import torch

from kgserve.index.arrays import concatenate_ranges, expand_indptr
from kgserve.trainer.data.sequences import Sequences
from kgserve.trainer.models.base import EmbeddingModel, EncodedItems
from kgserve.trainer.models.component_configs import SampledSoftmaxConfig
from kgserve.trainer.models.encoders.sequence import SequenceEncoder
from kgserve.trainer.models.losses.sampled_softmax import SampledSoftmax, SoftmaxBatch, split_users

CUTS_PER_PAIR = 0.12
"""An epoch has this many cuts for each training pair."""
MIN_CUTS_PER_STEP = 256
INPUT_LIMIT, TARGET_LIMIT = 32, 4
TARGET_DECAY = 0.7
"""Each target after a cut has this times the loss weight of the previous one."""
HISTORY_LENGTH_LIMIT = 500
"""A longer sequence gets no more cuts than one of this length, so that a crawler does not dominate."""


class NextEventSoftmax(SampledSoftmax):
    """Each step cuts the sequences of some users at random points, and predicts the items after each cut."""

    def __init__(
        self,
        model: EmbeddingModel,
        encoder: SequenceEncoder,
        sequences: Sequences,
        config: SampledSoftmaxConfig,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        super().__init__(model, config, world_size)
        self._encoder, self._sequences, self._rank, self._world_size = encoder, sequences, rank, world_size
        self._entry_users = expand_indptr(sequences.indptr)
        lengths, times = np.diff(sequences.indptr), sequences.times
        # A sequence's first entry has no input.
        has_input = np.arange(len(times)) > sequences.indptr[self._entry_users]
        later_fractions = 1 - np.sort(times).searchsorted(times, side="right") / len(times)
        time_factors = np.exp(-sequences.sampling_decay * later_fractions)
        user_factors = np.minimum(HISTORY_LENGTH_LIMIT / np.maximum(lengths, 1), 1)
        self._cut_weights = has_input * user_factors[self._entry_users] * time_factors
        self._users = np.flatnonzero(lengths > 1)
        self.step_count = min(self.step_count, max(len(self._users) // world_size, 1))
        cut_count = CUTS_PER_PAIR * np.count_nonzero(has_input) / self.step_count
        self._cut_count = int(max(cut_count, MIN_CUTS_PER_STEP)) // world_size + 1

    def sample_batches(self) -> Iterator[SoftmaxBatch]:
        # The ranks draw the same seed, and so divide the users in the same way.
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        for users in split_users(self._users, self.step_count, self._rank, self._world_size, random):
            yield self.build_batch(self.sample_cuts(users, random))

    def _encode_items(self, batch: SoftmaxBatch) -> EncodedItems:
        """Propagate without the users of `batch`, whose edges would link their inputs to their targets."""
        if self.step_count == 1:
            return self._model.encode_items()
        batch_fraction = 1 / (self.step_count * self._world_size)
        user_factors = torch.full(
            (self._model.interactions.shape[0],), 1 / (1 - batch_fraction), device=self._model.device
        )
        return self._model.encode_items(user_factors.index_fill_(0, batch.users, 0))

    def sample_cuts(self, users: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return indices of entries of `users`, by stratified sampling with replacement."""
        indptr = self._sequences.indptr
        _, entries = concatenate_ranges(indptr[users], indptr[users + 1])
        totals = self._cut_weights[entries].cumsum()
        points = (np.arange(self._cut_count) + random.random(self._cut_count)) / self._cut_count * totals[-1]
        return np.asarray(entries[totals[:-1].searchsorted(points, side="right")])

    def build_batch(self, cuts: np.ndarray) -> SoftmaxBatch:
        windows = self._sequences.select_windows(cuts, INPUT_LIMIT, TARGET_LIMIT)
        is_input = windows.lags >= 0
        target_weights = ~is_input * TARGET_DECAY ** np.abs(windows.lags) * np.sqrt(windows.weights.data)
        windows.weights.data *= is_input
        batch = SoftmaxBatch.from_scipy(
            self._entry_users[cuts], windows.weights, target_weights, self._model.device
        )
        decays = self._encoder.compute_weights(*self._encoder.find_steps(windows))
        return batch._replace(inputs=batch.inputs.with_values(batch.inputs.values * decays))
