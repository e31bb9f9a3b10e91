"""Running training jobs in a child process, so that no process loads both torch and FAISS.

Each library bundles an OpenMP runtime, and two runtimes in one process can crash on macOS. The child also
imports torch while this process reads the data, and trains while this process fits the item-item weights.
"""

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, NoReturn, Protocol, Self

from kgserve.store.errors import UnavailableError
from kgserve.trainer.models.config import EmbeddingConfig, ModelConfig
from kgserve.trainer.models.embeddings import ExportedEmbeddings
from kgserve.trainer.training.job import TrainingJob, ValidationSet
from kgserve.trainer.training.weights import Weights

WORKER_COMMAND = (sys.executable, "-P", "-m", "kgserve.trainer.training.worker")
EpochCallback = Callable[[int], None]
"""Called with the number of each completed epoch."""


@dataclass
class TrainingResult:
    embeddings: ExportedEmbeddings
    weights: Weights = field(default_factory=dict)  # the parameters, for a refit or a warm start
    curves: dict[str, list[float]] = field(default_factory=dict)  # loss and validation metrics by epoch


class JobRunner(Protocol):
    def get_device(self) -> str:
        """Return the device type that jobs run on: cpu or cuda."""

    def run_job(
        self,
        job: TrainingJob,
        validation: ValidationSet | None,
        checkpoint_path: Path | None,
        on_epoch: EpochCallback,
    ) -> TrainingResult:
        """Train with early stopping on `validation`, writing each best epoch to `checkpoint_path`."""


def send_message(stream: BinaryIO, message: object) -> None:
    """Pickle `message` to `stream`. Protocol 5 writes the buffers of arrays without copying them."""
    pickle.dump(message, stream, protocol=5)
    stream.flush()


def _build_worker_environment(device_name: str) -> dict[str, str]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return environment | {"CUDA_VISIBLE_DEVICES": ""} if device_name == "cpu" else environment


def exec_worker(device_name: str) -> NoReturn:
    """Replace this process, a torchrun rank other than 0, with a training process."""
    os.execve(sys.executable, [*WORKER_COMMAND, device_name], _build_worker_environment(device_name))


class ProcessRunner:
    """A `JobRunner` and context manager. Its child runs worker.py; the paths model needs none.

    `device_name` is the value of `--device`. Under torchrun, the child is rank 0 of the process group.
    """

    def __init__(self, device_name: str, config: ModelConfig) -> None:
        self._is_distributed, has_embeddings = "RANK" in os.environ, isinstance(config, EmbeddingConfig)
        needs_child = has_embeddings or device_name == "cuda" or self._is_distributed
        self._device_name = device_name
        self._device = None if needs_child else "cpu"
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = Lock()

    def __enter__(self) -> Self:
        if self._device is None:
            self._start_child()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not self._process:
            return
        with self._process, self._socket:
            if self._is_distributed and not error_type:
                send_message(self._stream, None)  # the child stops the other ranks and exits
                self._process.wait()
            self._process.kill()
            with suppress(OSError):  # an interrupted send leaves bytes that cannot be flushed
                self._stream.close()

    def _start_child(self) -> None:
        self._socket, child_socket = socket.socketpair()
        self._stream: Any = self._socket.makefile("rwb")
        with child_socket:
            self._process = subprocess.Popen(
                [*WORKER_COMMAND, self._device_name, str(child_socket.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[child_socket.fileno()],
                env=_build_worker_environment(self._device_name),
            )

    def get_device(self) -> str:
        with self._lock:
            if self._device is None:
                self._device = self._receive_message()
            return self._device

    def run_job(
        self,
        job: TrainingJob,
        validation: ValidationSet | None,
        checkpoint_path: Path | None,
        on_epoch: EpochCallback,
    ) -> TrainingResult:
        """If `on_epoch` raises an exception, the child is still training and accepts no further job."""
        if not self._process:  # the promotion check of a paths model trains the live version's settings
            self._device = None
            self._start_child()
        self.get_device()
        with suppress(ConnectionError):  # `_receive_message` reports the child's exit status
            send_message(self._stream, (job, validation, checkpoint_path))
        while not isinstance(message := self._receive_message(), TrainingResult):
            on_epoch(message)
        return message

    def _receive_message(self) -> Any:
        assert self._process
        try:
            message = pickle.load(self._stream)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            status = self._process.wait()
            cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            hint = " Check that the machine has enough free memory." if status == -9 else ""
            raise UnavailableError(f"The training process {cause}.{hint}") from None
        if isinstance(message, Exception):
            raise message
        return message
