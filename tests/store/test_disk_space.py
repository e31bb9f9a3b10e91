"""Imports that run out of disk space, simulated with a file size limit on a subprocess."""

import os
import subprocess
import sys

from kgserve.store.database import open_database, read_state
from kgserve.store.events import write_events
from kgserve.store.records import Event

LIMITED_IMPORT = """
import resource, sys
import polars as pl
from kgserve.store.bulk import importer
from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.store.settings import load_settings

home, max_file_bytes, frame_count, frame_rows = sys.argv[1], *map(int, sys.argv[2:])
importer.CHUNK_ROWS = 2_000
with open_database(load_settings(home=home)) as database, importer.BulkImport(database) as bulk_import:
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    index = pl.int_range(frame_rows)
    frame = pl.select(user_id=index % 100, item_id=index % 7, type=pl.lit("view"), event_id=index.hash())
    try:
        for _ in range(frame_count):
            bulk_import.add_events(frame)
        bulk_import.finish()
    except UserError as error:
        sys.exit(str(error))
"""


def run_limited_import(settings, temporary_directory, *arguments):
    command = [sys.executable, "-c", LIMITED_IMPORT, settings.home, *map(str, arguments)]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    [message] = result.stderr.splitlines()
    return message


def test_import_that_fills_the_disk_frees_what_it_used(sqlite_settings, tmp_path):
    with open_database(sqlite_settings) as database:
        write_events(database, sqlite_settings, [[Event("ann", "a")]])
    initial_bytes = database.path.stat().st_size
    message = run_limited_import(sqlite_settings, tmp_path, 4 * 2**20, 1, 100_000)
    assert f"disk space in {sqlite_settings.home}" in message
    assert sum(path.stat().st_size for path in sqlite_settings.home.iterdir()) <= initial_bytes
    with open_database(sqlite_settings) as database:
        assert (read_state(database).events, read_state(database).pending_import) == (1, 0)


def test_full_temporary_directory_is_named_in_one_line(sqlite_settings, tmp_path):
    (temporary_directory := tmp_path / "temporary").mkdir()
    message = run_limited_import(sqlite_settings, temporary_directory, 2**19, 5, 50_000)
    assert f"temporary directory {temporary_directory}" in message
    assert list(temporary_directory.iterdir()) == []
