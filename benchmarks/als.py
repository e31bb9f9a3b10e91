"""The time and recall of `trainer train --model paths`, compared with implicit's ALS with 256 factors."""

import os
import subprocess
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import scipy.sparse as sp
import typer

from benchmarks.commands import create_imported_home, run_trainer
from benchmarks.datasets import load_test_set
from kgserve.trainer.evaluation.metrics import K, compute_user_metrics
from kgserve.trainer.models.paths import PathsConfig, fit_paths


def main(
    directory: Annotated[Path, typer.Argument(help="A dataset in the KGAT layout.")],
    peer_python: Annotated[Path, typer.Option(help="A Python interpreter with implicit.")],
) -> None:
    with create_imported_home(directory) as (home, _):
        run = run_trainer(home, "train", "--model=paths")
        recall = run_trainer(home, "evaluate", "--test", directory / "test.txt").result["recall"]
        print(f"trainer train --model paths: Recall@20 {recall:.4f} in {run.seconds:.1f} s")
        test_set = load_test_set(home, directory / "test.txt")
        data, holdout = test_set.data, test_set.holdout
        pairs = data.build_interaction_matrix(np.ones(len(data.pairs.rows), bool), 20)
        start_time = time.perf_counter()
        fit_paths(pairs, sp.csr_array((0, data.shape[1])), data.graph, PathsConfig())
        print(f"  one call of fit_paths: {time.perf_counter() - start_time:.1f} s", flush=True)

        sp.save_npz(home / "pairs.npz", pairs)
        script, output_path = Path(__file__).with_name("peer_als.py"), home / "lists.npy"
        command = [str(part) for part in (peer_python, script, home / "pairs.npz", output_path, K)]
        seconds = float(subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}))
        recall = compute_user_metrics(
            np.load(output_path).take(holdout.users, axis=0, mode="clip"), holdout.targets
        )["recall"].mean()
        print(f"implicit's fit alone: Recall@20 {recall:.4f} in {seconds:.1f} s")
