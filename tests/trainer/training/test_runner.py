"""The training process: what it loads, and how its errors and its end reach the trainer."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from kgserve.store.database import open_database
from kgserve.store.errors import UnavailableError, UserError
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.job import TrainingDivergedError, TrainingJob
from kgserve.trainer.training.local_runner import LocalRunner
from kgserve.trainer.training.runner import ProcessRunner
from kgserve.trainer.training.weights import get_entity_keys
from tests.deployment import build_command, build_environment
from tests.servers import wait_until
from tests.trainer.datasets import (
    CPU,
    QUICK,
    build_dataset,
    generate_clustered_dataset,
    select_all_pairs,
    store_dataset,
)

SETTINGS = QUICK | {"transe_steps": 0}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads memory maps from /proc")


def create_job(**settings):
    data = build_dataset(generate_clustered_dataset())
    interactions = data.build_interaction_matrix(select_all_pairs(data), 20)
    return TrainingJob(
        make_config(SETTINGS | settings), 0, interactions, data.graph, get_entity_keys(data), 3
    )


def collect_mapped_libraries(settings, *arguments):
    """Run `trainer`, and return for each of its processes which of torch and FAISS it ever mapped."""
    libraries_by_pid = {}
    with psutil.Popen(build_command("trainer", *arguments), env=build_environment(settings)) as trainer:
        while trainer.poll() is None:
            with suppress(psutil.Error, OSError):
                for process in (trainer, *trainer.children(recursive=True)):
                    with open(f"/proc/{process.pid}/maps") as file:  # noqa: PTH123
                        maps = file.read()
                    libraries = {name for name in ("libtorch", "swigfaiss") if name in maps}
                    libraries_by_pid.setdefault(process.pid, set()).update(libraries)
            time.sleep(0.2)
    assert trainer.returncode == 0
    return sorted(sorted(libraries) for libraries in libraries_by_pid.values() if libraries)


@linux_only
def test_no_process_of_a_training_or_an_evaluation_maps_both_torch_and_faiss(sqlite_settings):
    with open_database(sqlite_settings) as database:
        store_dataset(database, sqlite_settings, generate_clustered_dataset())
    options = [f"--set={name}={value}" for name, value in SETTINGS.items()]
    for arguments in (["train", *options], ["evaluate"]):
        assert collect_mapped_libraries(sqlite_settings, *arguments) == [["libtorch"], ["swigfaiss"]]


def test_child_matches_local_training_survives_divergence_and_reports_its_own_death():
    epochs = []
    with ProcessRunner("cpu", make_config(SETTINGS)) as runner:
        child = psutil.Process(runner._process.pid)
        with pytest.raises(TrainingDivergedError):
            runner.run_job(create_job(learning_rate=1e6), None, None, epochs.append)
        epochs.clear()
        result = runner.run_job(create_job(), None, None, epochs.append)
        assert (epochs, child.environ()["CUDA_VISIBLE_DEVICES"]) == ([1, 2, 3], "")
        expected = LocalRunner(CPU).run_job(create_job(), None, None, epochs.append)
        np.testing.assert_allclose(result.curves["loss"], expected.curves["loss"], rtol=1e-3)

        child.kill()
        with pytest.raises(UnavailableError, match="killed by signal 9"):
            runner.run_job(create_job(), None, None, epochs.append)


def test_child_exits_when_its_parent_is_killed():
    source = """
import os
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.runner import ProcessRunner
with ProcessRunner("cpu", make_config({})) as runner:
    print(runner._process.pid, flush=True)
    os.kill(os.getpid(), 9)
"""
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as parent:
        child_pid = int(parent.stdout.readline())

    def has_exited():
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(child_pid).status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(has_exited, 20)


def test_unavailable_cuda_device_is_reported_through_the_child(monkeypatch):
    monkeypatch.setitem(os.environ, "CUDA_VISIBLE_DEVICES", "")
    with ProcessRunner("cuda", make_config({})) as runner, pytest.raises(UserError, match="Use --device cpu"):
        runner.get_device()


def test_paths_model_starts_no_child():
    with ProcessRunner("auto", make_config({"model": "paths"})) as runner:
        assert (runner.get_device(), runner._process) == ("cpu", None)
