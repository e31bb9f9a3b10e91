"""RecTools' SASRec, tuned on an earlier period, on the cases of `trainer evaluate --replay`."""

import subprocess
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from benchmarks.commands import create_imported_home
from benchmarks.datasets import load_dataset
from kgserve.index.arrays import build_indptr, expand_indptr
from kgserve.trainer.evaluation.replay_protocol import ReplayProtocol


def export_protocol(protocol: ReplayProtocol, prefix: str) -> dict[str, NDArray[Any]]:
    """Return the training events, and each case's earlier events and target, in time order by user."""
    train_data, replay = protocol.train_data, protocol.create_replay()
    inputs = [step.input_events for step in replay.iterate_steps()]
    indptr = build_indptr(np.concatenate([np.diff(batch.indptr) for batch in inputs]))
    arrays = {
        "users": train_data.event_users,
        "items": train_data.events.items,
        "cases": expand_indptr(indptr),
        "case_items": np.concatenate([batch.events.items for batch in inputs]),
        "targets": replay.target_rows,
    }
    return {f"{prefix}_{name}": array for name, array in arrays.items()}


def write_peer_input(events_path: Path, path: Path) -> None:
    """The validation replay is the same protocol, applied to the test replay's training events."""
    with create_imported_home("--interactions", events_path) as (home, _):
        test = ReplayProtocol.from_dataset(load_dataset(home), seed=0)
    validation = ReplayProtocol.from_dataset(test.train_data, seed=0)
    arrays = export_protocol(test, "test") | export_protocol(validation, "validation")
    np.savez_compressed(path, allow_pickle=False, **arrays)


def main(
    events: Annotated[Path, typer.Argument(help="A CSV file with user_id, item_id and timestamp.")],
    peer_input: Annotated[Path, typer.Option(help="The .npz file to write for peer_sasrec.py.")],
    peer_python: Annotated[
        Path | None, typer.Option(help="A Python interpreter with rectools[torch]. Default: only write.")
    ] = None,
    peer_options: Annotated[str, typer.Option(help="See peer_sasrec.py --help.")] = "",
) -> None:
    write_peer_input(events, peer_input)
    if peer_python:
        script = Path(__file__).with_name("peer_sasrec.py")
        subprocess.run([peer_python, script, peer_input, *peer_options.split()], check=True)
