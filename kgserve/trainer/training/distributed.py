"""Data-parallel training under torchrun. Without torchrun, the world size is 1."""

import importlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from kgserve.store.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank, and the collective operations that training uses."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    def broadcast_value(self, value: T) -> T:
        """Return rank 0's `value` on every rank."""
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def average_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor, in place, with its mean over the ranks.

        DistributedDataParallel does not apply: it reduces the gradients of one `forward` call, while the
        objectives call several of the model's methods, and KGCL's TransE step updates parameters directly.
        """
        if self.world_size > 1:
            for tensor in tensors:
                dist.all_reduce(tensor)
                tensor /= self.world_size


def choose_device(name: str) -> torch.device:
    """Return the device for `--device name`, which is auto, cpu or cuda."""
    if name == "cuda" and not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "is a build without CUDA"
        raise UserError(f"--device cuda is unavailable: torch {torch.__version__} {cause}. Use --device cpu.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


@contextmanager
def join_process_group(device_name: str) -> Iterator[DistributedContext]:
    """Initialize torchrun's process group, if there is one. On exit, rank 0 tells the workers to stop."""
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not dist.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    # Optimizers import this module, whose default arguments keep a reference to the current process group.
    # If it were imported later, the group's threads would outlive it and sometimes abort the process at exit.
    importlib.import_module("torch.distributed.nn")
    # The timeout is long because the workers wait while rank 0 reads the data and builds versions.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=6))
    try:
        yield (context := DistributedContext(device, dist.get_rank(), dist.get_world_size()))
        if context.rank == 0:
            context.broadcast_value(None)
    finally:
        dist.destroy_process_group()
