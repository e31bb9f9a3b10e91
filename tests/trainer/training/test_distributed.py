"""Training with two torchrun processes on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from kgserve.store import registry
from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.trainer.training.distributed import choose_device
from tests.trainer.datasets import QUICK, generate_clustered_dataset, store_dataset

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
MODELS = ["kgcr-tuned", "kgcl-paper"]
RANK_SCRIPT = """
import json, sys, weakref
from pathlib import Path
import torch
from safetensors.numpy import save_file
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.distributed import join_process_group
from kgserve.trainer.training.job import TrainingJob
from kgserve.trainer.training.loop import train_model
from kgserve.trainer.training.weights import get_entity_keys
from tests.trainer.datasets import QUICK, build_dataset, generate_clustered_dataset, select_all_pairs

output_directory, data = Path(sys.argv[1]), build_dataset(generate_clustered_dataset())
interactions, result = data.build_interaction_matrix(select_all_pairs(data), 20), {}
with join_process_group("cpu") as context:
    group = weakref.ref(torch.distributed.group.WORLD)
    context.average_tensors([tensor := torch.tensor([1.0, 10.0]) * (context.rank + 1)])
    for name in sys.argv[2:]:
        config = make_config(QUICK | dict(zip(["model", "recipe"], name.split("-")), transe_steps=0))
        job = TrainingJob(config, 0, interactions, data.graph, get_entity_keys(data), 3)
        save_file(train_model(job, context)[1], output_directory / f"{name}-{context.rank}")
        result[name] = job.curves["loss"]
    if context.rank:
        context.broadcast_value(None)
result |= {"mean": tensor.tolist(), "group_is_freed": group() is None}
(output_directory / f"result-{context.rank}").write_text(json.dumps(result))
"""


def run_torchrun(*arguments):
    root = Path(__file__).parents[3]
    process = subprocess.run([*TORCHRUN, *arguments], cwd=root, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def rank_outputs(tmp_path_factory):
    """The directory with each rank's weights, and each rank's other results."""
    directory = tmp_path_factory.mktemp("ranks")
    run_torchrun("--no-python", sys.executable, "-c", RANK_SCRIPT, directory, *MODELS)
    return directory, [json.loads((directory / f"result-{rank}").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("model", MODELS)
def test_ranks_train_on_different_shards_and_end_with_equal_weights(rank_outputs, model):
    directory, (first, second) = rank_outputs
    assert first[model] != second[model]
    assert first[model][-1] < first[model][0]
    np.testing.assert_equal(*(load_file(directory / f"{model}-{rank}") for rank in (0, 1)))


def test_average_tensors_gives_every_rank_the_mean(rank_outputs):
    assert [result["mean"] for result in rank_outputs[1]] == [[1.5, 15], [1.5, 15]]


def test_process_group_is_freed_so_that_its_threads_cannot_abort_the_exit(rank_outputs):
    assert [result["group_is_freed"] for result in rank_outputs[1]] == [True, True]


def test_train_command_under_torchrun_publishes_one_version(sqlite_settings):
    options = [f"--set={name}={value}" for name, value in (QUICK | {"transe_steps": 0}).items()]
    options += ["--json", "--no-paths", "--device=cpu", f"--home={sqlite_settings.home}"]
    with open_database(sqlite_settings) as database:
        store_dataset(database, sqlite_settings, generate_clustered_dataset())
        result = json.loads(run_torchrun("-m", "kgserve.trainer", "train", *options))
        assert [record.name for record in registry.list_versions(database)] == [result["version"]]
    # A cluster has 20 items, so a model that has learned the clusters has almost every target in its top 20.
    assert result["validation"]["model"]["recall"] > 0.9


def test_unavailable_cuda_device_raises_user_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="Use --device cpu"):
        choose_device("cuda")
