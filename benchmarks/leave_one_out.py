"""Hit rate and NDCG at 10 on each user's last event, as papers on sequential recommendation measure them."""

import tempfile
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from benchmarks.commands import create_imported_home, run_trainer


def main(
    directory: Annotated[Path, typer.Argument(help="Has items.csv, and events.csv in each user's order.")],
    options: Annotated[str, typer.Option(help="Extra options for `trainer train`.")] = "",
) -> None:
    """Train without each user's last two events, import the second last, and predict the last."""
    events = pl.read_csv(directory / "events.csv", infer_schema=False)
    later_count = pl.int_range(pl.len()).reverse().over("user_id")
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = {name: Path(temporary_directory, f"{name}.csv") for name in ("test", "input", "train")}
        for index, path in enumerate(paths.values()):
            events.filter(later_count.clip(0, 2) == index).write_csv(path)
        arguments = "--interactions", paths["train"], "--items", directory / "items.csv"
        with create_imported_home(*arguments) as (home, _):
            run_trainer(home, "train", "--force", *options.split())
            run_trainer(home, "import", "--interactions", paths["input"])
            result = run_trainer(home, "evaluate", "--test", paths["test"], "--k=10").result
    print(f"{result['users']:,} users: hit rate {result['recall']:.4f}, NDCG {result['ndcg']:.4f}")
