"""The training loop, for every embedding model and device."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from kgserve.trainer.evaluation.metrics import K, compute_user_metrics
from kgserve.trainer.models.base import EmbeddingModel, Objective, create_model, to_array
from kgserve.trainer.models.embeddings import ExportedEmbeddings
from kgserve.trainer.models.matrix_operations import SparseMatrix, dot_all_pairs
from kgserve.trainer.models.scoring import UserEmbeddings, compute_scores
from kgserve.trainer.training.distributed import DistributedContext, join_process_group
from kgserve.trainer.training.job import TrainingDivergedError, TrainingJob, ValidationSet
from kgserve.trainer.training.memory import retain_freed_memory
from kgserve.trainer.training.weights import Weights, attach_entity_keys, copy_matching_weights

MAX_SCORES_PER_BLOCK = 1 << 22
MAX_LOSS, MAX_ABS_PARAMETER = 1e4, 1e3
"""Larger values count as divergence. Losses start near 10 or below, and parameters below 1."""


@retain_freed_memory()
def train_model(
    job: TrainingJob,
    context: DistributedContext,
    validation: ValidationSet | None = None,
    on_epoch: Callable[[int, Weights | None], None] = lambda epoch, best_weights: None,
) -> tuple[ExportedEmbeddings, Weights]:
    """Run `job`, and return the export and weights of the best epoch on `validation`, or else of the last.

    `on_epoch` receives the epoch's number, and its weights if it is the best so far.
    """
    torch.manual_seed(job.seed)
    model = create_model(job.config, job.interactions, job.graph, context.device)
    if job.sequences:
        model.attach_sequences(job.sequences, job.graph)
    if job.initial_weights is None:
        model.initialize_parameters(job.graph)
    else:
        load_weights(model, job.initial_weights, job.entity_keys)
    objective = model.create_objective(context.rank, context.world_size)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        model.create_optimizer(job.rate_factor * job.config.learning_rate),
        lambda step: model.get_rate_factor((job.completed_epochs + step / objective.step_count) / job.epochs),
    )
    best_weights, rounds_since_best = job.initial_weights if job.completed_epochs else None, 0

    for epoch in range(job.completed_epochs + 1, job.epochs + 1):
        job.curves["loss"].append(loss := _train_epoch(model, objective, scheduler, context))
        _check_divergence(model, loss, epoch)
        improved_weights = None
        if validation and (job.epochs - epoch) % model.get_validation_interval(job.epochs) == 0:
            rounds_since_best += 1
            if _record_validation(job.curves, epoch, *validate_model(model, validation)):
                best_weights = improved_weights = extract_weights(model, job.entity_keys)
                rounds_since_best = 0
        on_epoch(epoch, improved_weights)
        if context.broadcast_value(rounds_since_best >= job.config.early_stopping_rounds):
            break
    if best_weights is not None:
        load_weights(model, best_weights, job.entity_keys)
    if validation and validation.next_events:
        model.fit_sequence_weights(validation.next_events)
    embeddings = model.export_embeddings(job.entity_keys["keys.users"])
    return embeddings, extract_weights(model, job.entity_keys)


def _train_epoch(
    model: EmbeddingModel,
    objective: Objective,
    scheduler: torch.optim.lr_scheduler.LRScheduler,
    context: DistributedContext,
) -> float:
    """Run one epoch, and return its mean loss per step."""
    model.train()
    optimizer, total_loss = scheduler.optimizer, torch.zeros((), device=context.device)
    with threadpool_limits(objective.blas_threads, "blas"):
        # `start_epoch` may update parameters outside the optimizer, differently on each rank.
        model.start_epoch()
        context.average_tensors(parameter.data for parameter in model.parameters())
        optimizer.zero_grad()
        for loss in objective.run_epoch():
            context.average_tensors(
                parameter.grad for parameter in model.parameters() if parameter.grad is not None
            )
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            total_loss += loss
    return total_loss.item() / objective.step_count


def _check_divergence(model: EmbeddingModel, loss: float, epoch: int) -> None:
    """Raise TrainingDivergedError if `loss` or a parameter is NaN or too large.

    The loss alone is insufficient: it precedes the last update, and cosine scores hide huge embeddings.
    """
    extremes = [
        torch.stack(parameter.detach().aminmax()) for parameter in model.parameters() if parameter.numel()
    ]
    max_parameter = torch.cat(extremes).abs().max().item()
    if not (loss <= MAX_LOSS and max_parameter <= MAX_ABS_PARAMETER):
        raise TrainingDivergedError(
            f"Training diverged at epoch {epoch}: loss={loss:.3g}, largest parameter={max_parameter:.3g}. "
            f"Set learning_rate below {model.config.learning_rate:g} with --set, or restore the defaults."
        )


def _record_validation(curves: dict[str, list[float]], epoch: int, recall: float, ndcg: float) -> bool:
    """Append the metrics to `curves`, and return whether recall + NDCG is the best so far."""
    previous_best = max(map(sum, zip(curves["recall"], curves["ndcg"], strict=True)), default=0)
    for name, value in (("epoch", epoch), ("recall", recall), ("ndcg", ndcg)):
        curves[name].append(value)
    return recall + ndcg >= previous_best


@torch.no_grad()
def validate_model(model: EmbeddingModel, validation: ValidationSet) -> tuple[float, float]:
    """Return the mean recall and NDCG of y over all rows, with each user's input items masked."""
    model.eval()
    encoded, inputs = model.encode_items(), SparseMatrix.from_scipy(validation.inputs, model.device)
    users = model.encode_users(encoded, inputs, torch.from_numpy(validation.users).to(model.device))
    users = users.subtract_mean_user(model.compute_mean_user(model.encode_users(encoded)))
    items, top_rows = encoded.outputs, []
    block_size = max(MAX_SCORES_PER_BLOCK // len(items.bias), 64)
    for start in range(0, len(validation.users), block_size):
        block = UserEmbeddings(*(tensor[start : start + block_size] for tensor in users))
        scores, _ = compute_scores(block, items, items.bias, dot_all_pairs)
        entries = slice(*validation.inputs.indptr[[start, start + len(scores)]].tolist())
        scores[inputs.rows[entries] - start, inputs.columns[entries]] = -math.inf
        top_rows.append(scores.topk(min(K, len(items.bias))).indices)
    metrics = compute_user_metrics(torch.cat(top_rows).cpu().numpy(), validation.targets)
    return float(metrics["recall"].mean()), float(metrics["ndcg"].mean())


def extract_weights(model: EmbeddingModel, entity_keys: Weights) -> Weights:
    """Return a copy of the model's parameters, with the keys of their rows."""
    return attach_entity_keys({name: to_array(each) for name, each in model.named_parameters()}, entity_keys)


def load_weights(model: EmbeddingModel, weights: Weights, entity_keys: Weights) -> None:
    """Copy `weights` into `model`, whose rows have the keys `entity_keys`."""
    parameters = {name: np.asarray(each.detach().cpu()) for name, each in model.named_parameters()}
    copy_matching_weights(weights, parameters, entity_keys)
    model.load_state_dict({name: torch.from_numpy(array) for name, array in parameters.items()})


def run_worker(device_name: str) -> None:
    """Run each `TrainingJob` that rank 0 broadcasts, until rank 0 broadcasts None."""
    with join_process_group(device_name) as context:
        while job := context.broadcast_value(cast(TrainingJob | None, None)):
            train_model(job, context)
