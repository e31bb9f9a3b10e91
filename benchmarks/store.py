"""Store throughput on synthetic events: bulk import, snapshot read and durable group commit."""

import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import polars as pl
import typer

from kgserve.store.bulk.importer import BulkImport
from kgserve.store.database import Database, open_database
from kgserve.store.events import write_events
from kgserve.store.records import Event
from kgserve.store.settings import Settings
from kgserve.store.snapshot import read_snapshot
from kgserve.store.sql import get_driver_connection
from kgserve.store.stats import read_stats

CHUNK_ROWS = 250_000
DeduplicationKey = Literal["time", "order_id", "event_id"]


def generate_event_chunks(events: int, deduplication_key: DeduplicationKey) -> Iterator[pl.DataFrame]:
    """Yield chunks of long-tailed events in time order, with the columns of the events table."""
    rng = np.random.default_rng(0)
    for start in range(0, events, CHUNK_ROWS):
        sequences = np.arange(start, min(start + CHUNK_ROWS, events))
        users = (events // 14 * rng.random(len(sequences)) ** 2).astype(np.int64)
        items = (events // 40 * rng.random(len(sequences)) ** 3).astype(np.int64)
        frame = pl.DataFrame({"sequence": sequences, "user_key": users, "item_key": items, "type": 1})
        frame = frame.with_columns(time=(1_700_000_000 + pl.col("sequence")) * 1_000_000)
        if deduplication_key == "order_id":
            order_start = pl.col("sequence") // 4 * 4
            yield frame.with_columns(
                pl.col("user_key").first().over(order_start), order_id=order_start.cast(pl.String)
            )
        elif deduplication_key == "event_id":
            yield frame.with_columns(event_id=pl.col("sequence").hash().cast(pl.String))
        else:
            yield frame


def measure_import(database: Database, events: int, deduplication_key: DeduplicationKey) -> float:
    start_time = time.perf_counter()
    with BulkImport(database) as bulk_import:
        for frame in generate_event_chunks(events, deduplication_key):
            ids = {"user_id": pl.format("u{}", "user_key"), "item_id": pl.format("i{}", "item_key")}
            bulk_import.add_events(
                frame.with_columns(**ids, type=pl.lit("purchase"), time=pl.col("time") / 1e6)
            )
        bulk_import.finish()
    return time.perf_counter() - start_time


def measure_raw_copy(database: Database, events: int, deduplication_key: DeduplicationKey) -> float:
    """Time PostgreSQL's COPY of the same rows, pre-encoded as CSV, into a clone of the indexed table."""
    frames = generate_event_chunks(events, deduplication_key)
    with tempfile.TemporaryFile() as csv_file, database.connect() as connection:
        for frame in frames:
            frame.write_csv(csv_file, include_header=False)
        csv_file.seek(0)
        connection.exec_driver_sql("CREATE TABLE raw_copy (LIKE events INCLUDING ALL)")
        start_time = time.perf_counter()
        with (
            get_driver_connection(connection)
            .cursor()
            .copy(f"COPY raw_copy ({', '.join(frame.columns)}) FROM STDIN CSV") as copy
        ):
            while block := csv_file.read(1 << 20):
                copy.write(block)
        seconds = time.perf_counter() - start_time
        connection.exec_driver_sql("DROP TABLE raw_copy")
    return seconds


def measure_commits(
    database: Database, settings: Settings, events: int, batch_count: int, batch_size: int
) -> float:
    """Return the median seconds per commit of `batch_count` batches of events of random known users."""
    rng, seconds = np.random.default_rng(batch_size), []
    for _ in range(40):
        pairs = rng.integers((events // 14, events // 400), size=(batch_count, batch_size, 2)).tolist()
        group = [[Event(f"u{user}", f"i{item}") for user, item in batch] for batch in pairs]
        start_time = time.perf_counter()
        write_events(database, settings, group)
        seconds.append(time.perf_counter() - start_time)
    return statistics.median(seconds)


def main(
    events: int = 10_000_000,
    deduplication_key: Annotated[
        DeduplicationKey, typer.Option(help="The column that identifies an event.")
    ] = "time",
    database_url: Annotated[
        str | None, typer.Option(help="An empty PostgreSQL database. Default: SQLite.")
    ] = None,
) -> None:
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(home=Path(home), database_url=database_url)
        with open_database(settings) as database:
            if any(read_stats(database)):
                raise typer.BadParameter("--database-url must name an empty database")
            seconds = measure_import(database, events, deduplication_key)
            peak_gibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(
                f"import: {seconds:.1f} s, {events / seconds:,.0f} events/s, {peak_gibibytes:.2f} GiB",
                flush=True,
            )
            if not database.embedded:
                copy_seconds = measure_raw_copy(database, events, deduplication_key)
                print(
                    f"raw COPY: {copy_seconds:.1f} s; import / COPY = {seconds / copy_seconds:.2f}",
                    flush=True,
                )
            start_time = time.perf_counter()
            read_snapshot(database)
            print(f"snapshot: {time.perf_counter() - start_time:.1f} s")
            for batch_count, batch_size in ((1, 1), (16, 1), (1, 1000), (8, 1000)):
                seconds = measure_commits(database, settings, events, batch_count, batch_size)
                print(f"commit of {batch_count} × {batch_size} events: {seconds * 1000:.2f} ms")
