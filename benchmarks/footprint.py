"""Startup time of both programs, and memory per additional worker. Linux only."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import psutil

from benchmarks import load
from kgserve.store.settings import Settings

CONNECTIONS = 8


def measure_help_seconds(program: str) -> float:
    start_time = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name(program), "--help"], check=True, capture_output=True)
    return time.perf_counter() - start_time


def measure_startup_seconds(settings: Settings) -> float:
    with load.start_kgserve(settings, cache=False) as server:
        return server.ready_seconds


def measure_memory_megabytes(
    settings: Settings, workers: int, requests: list[load.HttpRequest]
) -> list[float]:
    """Return each process's proportional set size after a load test, which counts shared pages once."""
    with load.start_kgserve(settings, cache=False, workers=workers) as server:
        time.sleep(server.ready_seconds)  # wait for the remaining workers to start
        for _ in range(load.ROUND_COUNT):
            server.run_load(requests, 1, CONNECTIONS)
        parent = psutil.Process(server.process.pid)
        return [process.memory_full_info().pss / 1e6 for process in (parent, *parent.children())]


def main(data: load.DataArgument) -> None:
    for program in "trainer", "kgserve":
        seconds = median(measure_help_seconds(program) for _ in range(load.ROUND_COUNT))
        print(f"{program} --help: {seconds:.2f} s")
    with load.create_deployment(data, None, None) as settings:
        print(f"ready in {median(measure_startup_seconds(settings) for _ in range(3)):.1f} s", flush=True)
        requests = [
            load.build_recommendation_request(user_id) for user_id in load.list_user_ids(settings)[:50_000]
        ]
        for workers in 1, 2, 3:
            sizes = measure_memory_megabytes(settings, workers, requests)
            print(f"{workers} workers: {sum(sizes):.0f} MB ({', '.join(f'{size:.0f}' for size in sizes)})")
