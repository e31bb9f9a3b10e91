"""Time and memory to import the same synthetic events from a CSV file and from SQL queries."""

import resource
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import polars as pl
import psycopg
import typer

from benchmarks.commands import create_imported_home
from benchmarks.importing import write_events_csv

TABLE_NAME = "kgserve_benchmark_events"
CREATE_TABLE = (
    f"CREATE TABLE {TABLE_NAME} (user_id text, item_id text, event_type text, timestamp timestamptz)"
)
QUERY_ARGUMENTS = ("--interactions-query", f"SELECT * FROM {TABLE_NAME}")


def measure_import(label: str, *arguments: object) -> None:
    cpu_seconds = -sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with create_imported_home(*arguments) as (_, run):
        cpu_seconds += sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(
        f"{label}: {run.result['events_stored']:,} events in {run.seconds:.1f} s, "
        f"{cpu_seconds:.1f} s of CPU, {run.gibibytes:.2f} GiB",
        flush=True,
    )


def main(
    events: int = 10_000_000,
    postgresql_url: Annotated[
        str | None, typer.Option(help="A PostgreSQL database in which a table may be created and dropped.")
    ] = None,
) -> None:
    with tempfile.TemporaryDirectory() as directory:
        csv_path, sqlite_path = Path(directory, "events.csv"), Path(directory, "events.db")
        write_events_csv(csv_path, events)
        with closing(sqlite3.connect(sqlite_path)) as connection, connection:
            connection.execute(CREATE_TABLE)
            for frame in pl.scan_csv(csv_path).collect_batches():
                connection.executemany(f"INSERT INTO {TABLE_NAME} VALUES (?, ?, ?, ?)", frame.iter_rows())
        measure_import("CSV file", "--interactions", csv_path)
        measure_import("SQLite query", "--source-url", f"sqlite:///{sqlite_path}", *QUERY_ARGUMENTS)
        if not postgresql_url:
            return
        with psycopg.connect(postgresql_url, autocommit=True) as postgresql:
            postgresql.execute(CREATE_TABLE)
            try:
                statement = f"COPY {TABLE_NAME} FROM STDIN (FORMAT csv, HEADER)"
                with csv_path.open("rb") as file, postgresql.cursor().copy(statement) as copy:
                    while block := file.read(2**20):
                        copy.write(block)
                measure_import("PostgreSQL query", "--source-url", postgresql_url, *QUERY_ARGUMENTS)
            finally:
                postgresql.execute(f"DROP TABLE {TABLE_NAME}")
