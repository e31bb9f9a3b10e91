"""Warm start versus cold start after 5% new events, and two torchrun processes versus one."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer

from benchmarks.commands import create_imported_home, run_trainer
from kgserve.trainer.importing.layouts.kgat import read_pairs

NEW_EVENT_FRACTION = 0.05


def main(
    directory: Annotated[Path, typer.Argument(help="A dataset in the KGAT layout.")],
    runs: str = "warm,cold,torchrun",
) -> None:
    pairs = pl.concat(read_pairs(directory / "train.txt", None))
    new_event_mask = np.random.default_rng(0).random(len(pairs)) < NEW_EVENT_FRACTION
    # The KGAT reader infers the item count from the highest item id, so that item must be present.
    new_event_mask &= (pairs["item_id"] < pairs["item_id"].max()).to_numpy()
    with tempfile.TemporaryDirectory() as temporary_directory:
        initial_directory = Path(
            shutil.copytree(directory, Path(temporary_directory) / "earlier", copy_function=shutil.copyfile)
        )
        lines = (
            pairs.filter(~new_event_mask).group_by("user_id", maintain_order=True).agg("item_id").iter_rows()
        )
        (initial_directory / "train.txt").write_text(
            "".join(" ".join(map(str, [user, *items])) + "\n" for user, items in lines)
        )
        with create_imported_home(initial_directory) as (home, _):
            if "warm" in runs:
                run_trainer(home, "train")
            run_trainer(home, "import", directory)
            for name in runs.split(","):
                # A cold run uses a separate home, so that no events are held out for the promotion check.
                with create_imported_home(directory) as (fresh_home, _):
                    run_home = home if name == "warm" else fresh_home
                    run = run_trainer(run_home, "train", "--warm", processes=2 if name == "torchrun" else 1)
                    evaluation = run_trainer(
                        run_home,
                        "evaluate",
                        "--test",
                        directory / "test.txt",
                        "--version",
                        run.result["version"],
                    )
                recall, promoted = evaluation.result["recall"], run.result["promoted"]
                print(f"{name}: {run.seconds:.0f} s, Recall@20 {recall:.4f}, live: {promoted}", flush=True)
