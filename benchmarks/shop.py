"""Recall of new products, repurchases and baskets, tested on the last four weeks of an orders file."""

import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from benchmarks.commands import create_imported_home, run_trainer


def main(
    orders: Annotated[Path, typer.Argument(help="A CSV file of order lines.")],
    time_column: str = "InvoiceDate",
    weeks_back: Annotated[
        int, typer.Option(help="Drop this many final weeks first, to tune without the test period.")
    ] = 0,
) -> None:
    order_lines, timestamp = pl.read_csv(orders, infer_schema=False), pl.col(time_column).str.to_datetime()
    order_lines = order_lines.filter(timestamp <= timestamp.max() - timedelta(weeks=weeks_back))
    is_test_period = timestamp > timestamp.max() - timedelta(weeks=4)
    with tempfile.TemporaryDirectory() as temporary_directory:
        train_path, test_path = (
            Path(temporary_directory) / "train.csv",
            Path(temporary_directory) / "test.csv",
        )
        order_lines.filter(~is_test_period).write_csv(train_path)
        order_lines.filter(is_test_period).write_csv(test_path)
        with create_imported_home("--interactions", train_path) as (home, _):
            run_trainer(home, "train")
            breakdown = run_trainer(home, "evaluate", "--test", test_path).result["breakdown"]
    for name in ("known users", "repeat purchases", "baskets"):
        print(f"{name}: recall {breakdown[name]['recall']:.4f} over {breakdown[name]['users']:,}")
