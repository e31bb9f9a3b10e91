"""Time for every user's top 20 through the Python API, versus `trainer export`, each as a new process."""

import subprocess
import sys
import time
from statistics import median

from benchmarks import load
from benchmarks.commands import run_trainer

K = 20
SCRIPT = f"""
import sys, kgserve
with kgserve.open_project(sys.argv[1]) as project:
    project.recommend_items(k={K})
"""


def main(data: load.DataArgument, repetitions: int = 3) -> None:
    with load.create_deployment(data, None, None) as settings:
        export_arguments = ["export", "--recommendations", settings.home / "top.parquet", "--k", K]
        export_seconds, api_seconds = [], []
        for _ in range(repetitions):
            run = run_trainer(settings.home, *export_arguments)
            export_seconds.append(run.seconds)
            start_time = time.perf_counter()
            subprocess.run([sys.executable, "-c", SCRIPT, settings.home], check=True)
            api_seconds.append(time.perf_counter() - start_time)
            print(
                f"trainer export {export_seconds[-1]:.1f} s, recommend_items {api_seconds[-1]:.1f} s",
                flush=True,
            )
    ratio = median(api_seconds) / median(export_seconds)
    print(f"{run.result['users']:,} users; ratio of the medians {ratio:.2f}")
