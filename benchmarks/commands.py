"""Run `trainer` as a subprocess, and measure its wall time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

MEMORY_SAMPLE_SECONDS = 0.1


class TrainerRun(NamedTuple):
    result: dict[str, Any]
    seconds: float
    gibibytes: float


def sample_peak_memory(process: psutil.Process) -> int:
    """Return the peak of the summed resident bytes of `process` and its descendants, until it exits."""
    peak_bytes = 0
    while process.is_running():
        with suppress(psutil.Error):
            processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
        time.sleep(MEMORY_SAMPLE_SECONDS)
    return peak_bytes


def run_trainer(home: Path, *arguments: object, processes: int = 1) -> TrainerRun:
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, *launcher * (processes > 1), "-m", "kgserve.trainer", *map(str, arguments)]
    start_time = time.perf_counter()
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen([*command, "--json", f"--home={home}"], stdout=subprocess.PIPE) as process,
    ):
        sampled_bytes = pool.submit(sample_peak_memory, psutil.Process(process.pid))
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
    if status:
        sys.exit(f"trainer {arguments[0]} exited with status {os.waitstatus_to_exitcode(status)}.")
    # ru_maxrss misses no peak, but covers only the largest process.
    largest_process_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return TrainerRun(json.loads(output), seconds, max(sampled_bytes.result(), largest_process_bytes) / 2**30)


@contextmanager
def create_imported_home(*import_arguments: object) -> Iterator[tuple[Path, TrainerRun]]:
    """Import into a temporary home directory, with KGSERVE_* cleared so that no real store is accessed."""
    for name in [name for name in os.environ if name.startswith("KGSERVE_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as home:
        yield Path(home), run_trainer(Path(home), "import", *import_arguments)
