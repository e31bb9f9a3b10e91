"""Time to export every user's top 20, versus implicit's batch `recommend` at the same dimension."""

import os
import subprocess
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks import load
from benchmarks.commands import run_trainer
from kgserve.index.arrays import CsrMatrix, Floats, build_indptr
from kgserve.index.components.attribute import encode_attribute_query
from kgserve.index.components.cf import encode_cf_query
from kgserve.store.database import open_database
from kgserve.trainer.exporting.batch_recommender import BatchRecommender, UserBlock
from kgserve.trainer.exporting.lists import write_recommendations

K = 20


def save_vectors(batch_recommender: BatchRecommender, path: Path) -> None:
    """Save the user vectors [u_cf, u], the item vectors [i_cf, i] and the histories in CSR form."""

    def encode_block(block: UserBlock) -> tuple[Floats, CsrMatrix]:
        query = batch_recommender.recommender.build_query("personal", block.events, block.keys)
        return np.hstack(
            [encode_cf_query(query).embeddings, encode_attribute_query(query).embeddings]
        ), query.seeds

    users, histories = zip(*batch_recommender.map_blocks(encode_block, lambda *_: None), strict=True)
    np.savez(
        path,
        users=np.concatenate(users),
        items=np.hstack([batch_recommender.version.items.cf, batch_recommender.version.items.attribute]),
        indices=np.concatenate([block.indices for block in histories]),
        indptr=build_indptr(np.concatenate([np.diff(block.indptr) for block in histories])),
    )


def main(
    data: load.DataArgument,
    peer_python: Annotated[Path | None, typer.Option(help="A Python interpreter with implicit.")] = None,
) -> None:
    with load.create_deployment(data, None, None) as settings, open_database(settings) as database:
        output_path = settings.home / "top.parquet"
        run = run_trainer(settings.home, "export", "--recommendations", output_path, "--k", K)
        print(
            f"trainer export: {run.result['users']:,} users in {run.seconds:.1f} s, {run.gibibytes:.2f} GiB"
        )
        batch_recommender = BatchRecommender(database, settings, None)
        start_time = time.perf_counter()
        write_recommendations(batch_recommender, output_path, K, lambda *_: None)
        seconds = time.perf_counter() - start_time
        print(f"reading histories, ranking and writing alone: {seconds:.1f} s", flush=True)
        if peer_python:
            save_vectors(batch_recommender, vectors_path := settings.home / "peer.npz")
            command = [
                str(part)
                for part in (peer_python, Path(__file__).with_name("peer_export.py"), vectors_path, K)
            ]
            # Report implicit's faster result: with one BLAS thread, as it recommends, or with all cores.
            peer_seconds = min(
                float(
                    subprocess.check_output(
                        command, env=os.environ | {"OPENBLAS_NUM_THREADS": str(thread_count)}
                    )
                )
                for thread_count in (1, os.cpu_count())
            )
            print(
                f"implicit's recommend alone: {peer_seconds:.1f} s, "
                f"{peer_seconds / seconds:.1f} times that "
                f"and {peer_seconds / run.seconds:.1f} times the command"
            )
