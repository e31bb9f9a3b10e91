"""Throughput of `trainer import`, for a dataset directory or a CSV file of synthetic events."""

import tempfile
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from benchmarks.commands import TrainerRun, run_trainer
from benchmarks.store import generate_event_chunks, measure_raw_copy
from kgserve.store.database import open_database
from kgserve.store.settings import Settings
from kgserve.store.stats import read_stats


def write_events_csv(path: Path, events: int) -> None:
    with path.open("wb") as file:
        for chunk_index, frame in enumerate(generate_event_chunks(events, "time")):
            frame.select(
                user_id=pl.format("u{}", "user_key"),
                item_id=pl.format("i{}", "item_key"),
                event_type=pl.lit("purchase"),
                timestamp=pl.col("time").cast(pl.Datetime("us")).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
            ).write_csv(file, include_header=chunk_index == 0)


def print_throughput(run: TrainerRun) -> None:
    events = run.result["events_stored"]
    print(
        f"{events:,} events and {run.result['triples_stored']:,} triples: {run.seconds:.1f} s, "
        f"{events / run.seconds:,.0f} events/s, {run.gibibytes:.2f} GiB",
        flush=True,
    )


def main(
    directory: Annotated[Path | None, typer.Argument(help="Default: synthetic events.")] = None,
    events: int = 10_000_000,
    database_url: Annotated[
        str | None, typer.Option(help="An empty PostgreSQL database. Default: SQLite.")
    ] = None,
) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        home = Path(temporary_directory)
        if database_url:
            (home / "kgserve.toml").write_text(f"database_url = '{database_url}'")
        with open_database(Settings(home=home, database_url=database_url)) as database:
            if any(read_stats(database)):
                raise typer.BadParameter("--database-url must name an empty database")
            if directory:
                print_throughput(run_trainer(home, "import", directory))
                return
            write_events_csv(home / "events.csv", events)
            print_throughput(run := run_trainer(home, "import", "--interactions", home / "events.csv"))
            if database_url:
                copy_seconds = measure_raw_copy(database, events, "time")
                print(f"raw COPY: {copy_seconds:.1f} s; import / COPY = {run.seconds / copy_seconds:.2f}")
