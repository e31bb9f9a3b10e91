"""The doctor's check of the NVIDIA driver and of the CUDA builds of torch and FAISS."""

import ctypes
import json
import re
import subprocess
import sys
from importlib import metadata
from typing import Any, Literal, NamedTuple

from kgserve.installation import describe_missing_packages

PROBE_TIMEOUT_SECONDS = 120
# Each probe runs a kernel on every GPU, because a build without code for a GPU still lists it.
TORCH_PROBE = """
import json, torch
devices = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
for device in devices:
    torch.ones(2, device=device).sum().item()
names = [torch.cuda.get_device_name(device) for device in devices]
print(json.dumps([torch.__version__, torch.version.cuda, names]))
"""
FAISS_PROBE = """
import faiss, numpy
vectors = numpy.eye(4, dtype="float32")
for device in range(faiss.get_num_gpus()):
    faiss.knn_gpu(faiss.StandardGpuResources(), vectors, vectors, 1, device=device)
print("null")
"""

Result = tuple[Literal["ok", "warning", "failed"], str]


class CudaSetup(NamedTuple):
    """CUDA versions are None for a build without CUDA, or if there is no driver."""

    torch_version: str
    torch_cuda: str | None
    gpu_names: list[str]
    faiss_cuda: str | None
    driver_cuda: str | None


def check_gpu() -> Result:
    if description := describe_missing_packages():
        return "ok", description
    torch_version, torch_cuda, gpu_names = _run_probe("torch", TORCH_PROBE)
    setup = CudaSetup(torch_version, torch_cuda, gpu_names, _get_faiss_cuda(), _get_driver_cuda())
    if setup.faiss_cuda and gpu_names:
        _run_probe("faiss-gpu", FAISS_PROBE)
    return assess_cuda_setup(setup)


def assess_cuda_setup(setup: CudaSetup) -> Result:
    """Compare major versions: a driver runs every CUDA release of its own major version or an older one."""
    torch_major, faiss_major, driver_major = (
        int(version.partition(".")[0]) if version else 0
        for version in (setup.torch_cuda, setup.faiss_cuda, setup.driver_cuda)
    )
    torch_build = f"torch {setup.torch_version} ({f'CUDA {setup.torch_cuda}' if torch_major else 'no CUDA'})"
    if faiss_major and faiss_major != torch_major:
        return (
            "warning",
            f"faiss-gpu (CUDA {faiss_major}) differs from {torch_build}. Run `make install GPU=1`.",
        )
    if driver_major and not torch_major:
        return (
            "warning",
            f"There is an NVIDIA driver, but {torch_build} cannot use it. Run `make install GPU=1`.",
        )
    if 0 < driver_major < torch_major:
        return "warning", (
            f"The NVIDIA driver supports CUDA {setup.driver_cuda}, which is too old for {torch_build}, "
            "so training uses the CPU. Upgrade the driver."
        )
    if not setup.gpu_names:
        return "ok", f"{torch_build}; no CUDA device, so training uses the CPU"
    return "ok", f"{torch_build}; driver for CUDA {setup.driver_cuda}; {', '.join(setup.gpu_names)}"


def _run_probe(package: str, source: str) -> Any:
    """Return the JSON that `source` prints. It runs in a subprocess, since a CUDA error can abort it."""
    probe = subprocess.run(
        [sys.executable, "-P", "-c", source], capture_output=True, text=True, timeout=PROBE_TIMEOUT_SECONDS
    )
    if probe.returncode:
        errors = re.findall(r".*error.*", probe.stderr, re.IGNORECASE) or [f"exit status {probe.returncode}"]
        raise RuntimeError(f"{package} does not work: {errors[-1].strip()}")
    return json.loads(probe.stdout)


def _get_faiss_cuda() -> str | None:
    """Return the major version of the CUDA runtime that faiss-gpu requires, if it is installed."""
    requirements = [
        line for package in metadata.distributions(name="faiss-gpu") for line in package.requires or ()
    ]
    match = re.search(r"nvidia-cuda-runtime-cu(\d+)", " ".join(requirements))
    return match[1] if match else None


def _get_driver_cuda() -> str | None:
    """Return the newest CUDA version that the driver supports."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return f"{version.value // 1000}.{version.value % 1000 // 10}" if version.value else None
