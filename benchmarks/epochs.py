"""Seconds per epoch of each model, versus the papers' batch sizes on stock torch-geometric layers."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.commands import create_imported_home
from benchmarks.datasets import load_dataset
from kgserve.trainer.models.config import EmbeddingConfig
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.process_tuning import tune_process
from kgserve.trainer.training.job import TrainingJob
from kgserve.trainer.training.weights import get_entity_keys

TIMED_STEP_COUNT = 2


def main(
    directory: Annotated[Path, typer.Argument(help="A directory to import, or a home directory.")],
    device: str = "auto",
    stock: bool = True,
    models: str = "kgcr,kgcl",
) -> None:
    tune_process()  # before torch is imported
    from benchmarks.stock_layers import build_stock_step, get_paper_batch_size
    from kgserve.trainer.training.distributed import DistributedContext, choose_device
    from kgserve.trainer.training.loop import train_model

    if (directory / "kgserve.db").exists():
        data = load_dataset(directory)
    else:
        with create_imported_home(directory) as (home, _):
            data = load_dataset(home)
    interactions, context = (
        data.build_interaction_matrix(np.ones(len(data.pairs.rows), bool), 20),
        DistributedContext(choose_device(device)),
    )
    for model in models.split(","):
        epoch_end_times: list[float] = []
        config = make_config({"model": model, "transe_steps": 0})
        assert isinstance(config, EmbeddingConfig)
        job = TrainingJob(
            config.with_default_dimensions(interactions.nnz, data.shape[1]),
            0,
            interactions,
            data.graph,
            get_entity_keys(data),
            3,
        )
        train_model(job, context, on_epoch=lambda *_: epoch_end_times.append(time.perf_counter()))  # noqa: B023
        epoch_seconds = (epoch_end_times[-1] - epoch_end_times[0]) / 2
        print(f"{model}: {epoch_seconds:.2f} s per epoch", flush=True)
        if stock:
            run_step = build_stock_step(model, interactions, data.graph.links, context.device)
            run_step()
            start_time = time.perf_counter()
            for _ in range(TIMED_STEP_COUNT):
                run_step()
            steps_per_epoch = interactions.nnz / get_paper_batch_size(model)
            baseline_seconds = (time.perf_counter() - start_time) / TIMED_STEP_COUNT * steps_per_epoch
            print(
                f"  stock layers: {baseline_seconds:.0f} s, extrapolated from {TIMED_STEP_COUNT} steps "
                f"({baseline_seconds / epoch_seconds:.0f} times)"
            )
