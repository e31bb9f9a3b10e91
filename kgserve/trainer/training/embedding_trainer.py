"""Training a model's embeddings on a dataset: the epoch budget, warm starts and checkpoints."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kgserve.index.arrays import Mask
from kgserve.index.history import Histories
from kgserve.index.manifest import Formula
from kgserve.trainer.data.dataset import Dataset
from kgserve.trainer.data.sequences import build_next_event_cases, build_sequences
from kgserve.trainer.data.sparse import build_history_matrix
from kgserve.trainer.data.splits import Split, has_timestamps
from kgserve.trainer.models.config import EmbeddingConfig, ModelConfig
from kgserve.trainer.models.embeddings import ExportedEmbeddings
from kgserve.trainer.training.checkpoints import restore_checkpoint
from kgserve.trainer.training.job import TrainingJob, ValidationSet
from kgserve.trainer.training.runner import JobRunner, TrainingResult
from kgserve.trainer.training.weights import Weights, get_entity_keys

MAX_EARLY_STOPPING_USERS = 3000
MAX_NEXT_EVENT_CASES = 4000
FULL_REFIT_FRACTION, FULL_REFIT_SAMPLING_DECAY = 0.1, 8
"""A next-event refit that adds this fraction of the pairs has the full learning rate and this sampling decay.

It then concentrates on the newest events, which predict the future best and which `fit` did not train on.
"""
MIN_DATED_FRACTION = 0.5
"""Above this fraction of pairs with a timestamp, events count as ordered."""

ProgressCallback = Callable[[str, float], None]
"""Called with the name of the current stage and its completed fraction."""


@dataclass
class EmbeddingTrainer:
    """Trains any model. For one without embeddings, `runner` is not used."""

    data: Dataset
    config: ModelConfig
    seed: int
    runner: JobRunner
    progress: ProgressCallback
    checkpoint_path: Path | None = None

    @property
    def predicts_next_event(self) -> bool:
        is_mostly_dated = np.isfinite(self.data.pairs.times).mean() > MIN_DATED_FRACTION
        return self.config.predicts_next_event(bool(is_mostly_dated) and has_timestamps(self.data))

    def fit(
        self,
        interactions: Any,
        split: Split,
        histories: Histories,
        initial_weights: Weights | None = None,
        epoch_fraction: float = 1,
    ) -> TrainingResult:
        """Train on `interactions`, the pairs in `split.train_mask`. `histories` is the holdout's input."""
        if not isinstance(self.config, EmbeddingConfig):
            return TrainingResult(ExportedEmbeddings.from_popularity(interactions))
        holdout = split.holdout
        sample = np.arange(0, len(holdout.users), math.ceil(len(holdout.users) / MAX_EARLY_STOPPING_USERS))
        inputs = build_history_matrix(histories, self.data.shape[1])[sample]
        epochs = max(round(epoch_fraction * self.config.epochs), 1)
        job = self._create_job(self.config, interactions, split.train_mask, epochs, initial_weights)
        if self.checkpoint_path:
            restore_checkpoint(self.checkpoint_path, job)
        if job.completed_epochs:
            self.progress(f"Resuming after epoch {job.completed_epochs}", 0)
        validation = ValidationSet(holdout.users[sample], inputs, holdout.targets[sample])
        if job.sequences:
            validation.next_events = build_next_event_cases(
                self.data, split.train_mask, holdout, MAX_NEXT_EVENT_CASES, Formula().history_limit
            )
        return self._run_job("Training", job, validation)

    def refit(
        self, interactions: Any, weights: Weights, curves: dict[str, list[float]], holdout_fraction: float
    ) -> TrainingResult:
        """Fine-tune the `weights` from `fit` on all `interactions`, of which `holdout_fraction` are new."""
        if not isinstance(self.config, EmbeddingConfig):
            return TrainingResult(ExportedEmbeddings.from_popularity(interactions))
        epochs = math.ceil(max(2 * holdout_fraction, 0.05) * len(curves["loss"]))
        all_pairs = np.ones(len(self.data.pairs.rows), np.bool_)
        job = self._create_job(self.config, interactions, all_pairs, epochs, weights)
        if job.sequences:
            strength = min(holdout_fraction / FULL_REFIT_FRACTION, 1)
            decay = max(job.sequences.sampling_decay, strength * FULL_REFIT_SAMPLING_DECAY)
            job.rate_factor = max(job.rate_factor, strength)
            job.sequences = job.sequences._replace(sampling_decay=decay)
        return self._run_job("Refitting", job)

    def _create_job(
        self,
        config: EmbeddingConfig,
        interactions: Any,
        pair_mask: Mask,
        epochs: int,
        initial_weights: Weights | None,
    ) -> TrainingJob:
        sequences = build_sequences(self.data, pair_mask) if self.predicts_next_event else None
        if sequences and np.diff(sequences.indptr).max() < 2:
            sequences = None  # no event has an earlier one to be predicted from
        return TrainingJob(
            config,
            self.seed,
            interactions,
            self.data.graph,
            get_entity_keys(self.data),
            epochs,
            config.FINE_TUNING_RATE_FACTOR if initial_weights else 1,
            initial_weights,
            sequences=sequences,
        )

    def _run_job(
        self, stage: str, job: TrainingJob, validation: ValidationSet | None = None
    ) -> TrainingResult:
        self.progress(stage, job.completed_epochs / job.epochs)
        return self.runner.run_job(
            job, validation, self.checkpoint_path, lambda epoch: self.progress(stage, epoch / job.epochs)
        )
