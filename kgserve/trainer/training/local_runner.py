"""Running training jobs in the current process, which therefore loads torch."""

from dataclasses import dataclass
from pathlib import Path

from kgserve.trainer.training.checkpoints import write_checkpoint
from kgserve.trainer.training.distributed import DistributedContext
from kgserve.trainer.training.job import TrainingJob, ValidationSet
from kgserve.trainer.training.loop import train_model
from kgserve.trainer.training.runner import EpochCallback, TrainingResult
from kgserve.trainer.training.weights import Weights


@dataclass(frozen=True)
class LocalRunner:
    """A `JobRunner` that broadcasts each job to the other ranks of `context`, and trains with them."""

    context: DistributedContext

    def get_device(self) -> str:
        return self.context.device.type

    def run_job(
        self,
        job: TrainingJob,
        validation: ValidationSet | None,
        checkpoint_path: Path | None,
        on_epoch: EpochCallback,
    ) -> TrainingResult:
        def finish_epoch(epoch: int, best_weights: Weights | None) -> None:
            if best_weights and checkpoint_path:
                write_checkpoint(checkpoint_path, job, best_weights)
            on_epoch(epoch)

        job = self.context.broadcast_value(job)
        return TrainingResult(*train_model(job, self.context, validation, finish_epoch), job.curves)
