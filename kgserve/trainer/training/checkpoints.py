"""The checkpoint from which an interrupted training resumes."""

from pathlib import Path
from typing import Any

from kgserve.trainer.training.job import TrainingJob
from kgserve.trainer.training.weights import Weights, read_weights, write_weights

MAX_CHECKPOINT_GROWTH = 1.1
"""A checkpoint is resumed only if the number of pairs has grown by at most this factor."""


def write_checkpoint(path: Path, job: TrainingJob, weights: Weights) -> None:
    state = {"fingerprint": _get_fingerprint(job), "pair_count": job.interactions.nnz, "curves": job.curves}
    write_weights(path, weights, state)


def restore_checkpoint(path: Path, job: TrainingJob) -> None:
    """Continue `job` from the best epoch of an interrupted run with the same settings and similar data."""
    checkpoint = read_weights(path)
    if (
        checkpoint
        and checkpoint.state.get("fingerprint") == _get_fingerprint(job)
        and job.interactions.nnz <= MAX_CHECKPOINT_GROWTH * checkpoint.state["pair_count"]
    ):
        job.initial_weights, job.curves = checkpoint.weights, checkpoint.state["curves"]
        job.completed_epochs = len(job.curves["loss"])


def _get_fingerprint(job: TrainingJob) -> list[Any]:
    """Return the values that a checkpoint and a job must share."""
    return [job.config.model_dump(), job.seed, job.epochs, job.rate_factor]
