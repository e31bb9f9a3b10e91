"""Removing deleted data from SQLite's files, and keeping an import from filling their disk.

PostgreSQL manages its own files, so these functions do nothing there.
"""

import resource
import shutil
import time
from contextlib import suppress

from sqlalchemy import Connection

from kgserve.store.database import Database, Writer
from kgserve.store.errors import UnavailableError, UserError
from kgserve.store.metadata import find_metadata, read_metadata, write_metadata

VACUUM_REQUEST_NAME = "vacuum_request"
CHECKPOINT_TIMEOUT_SECONDS = 20.0
# Writers wait for a checkpoint, so each attempt waits only briefly for readers.
CHECKPOINT_ATTEMPT_MILLISECONDS = 100
MIN_FREE_BYTES = 2**20
LOW_FREE_BYTES = 2**30


def request_vacuum(writer: Writer) -> None:
    """Record that the transaction deletes personal data.

    `secure_delete` zeroes a deleted row, but not the stale copies that page splits left in unused page space.
    """
    if writer.connection.dialect.name == "sqlite":
        write_metadata(writer.connection, VACUUM_REQUEST_NAME, writer.revision)


def vacuum_if_requested(database: Database) -> None:
    """Rebuild the file if an erasure has requested it. On a full disk the request remains."""
    if (request := read_metadata(database, VACUUM_REQUEST_NAME)) is None:
        return
    with suppress(UnavailableError):
        vacuum_database(database)
        with database.write() as writer:
            if find_metadata(writer.connection, VACUUM_REQUEST_NAME) == request:
                write_metadata(writer.connection, VACUUM_REQUEST_NAME, None)


def vacuum_database(database: Database) -> None:
    """Rebuild the file without its unused space. Writers wait meanwhile."""
    if not database.embedded:
        return
    try:
        with database.hold_sqlite_write_lock(), database.connect() as connection:
            connection.exec_driver_sql("VACUUM")
    finally:
        truncate_log(database)


def truncate_log(database: Database, timeout_seconds: float = 0) -> bool:
    """Copy the write-ahead log into the database and empty it. Return False if a reader prevents that."""
    deadline = time.monotonic() + timeout_seconds
    while database.embedded:
        with database.hold_sqlite_write_lock(), database.connect() as connection:
            busy_timeout = _read_pragma(connection, "busy_timeout")
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {CHECKPOINT_ATTEMPT_MILLISECONDS}")
            try:
                is_busy = _read_pragma(connection, "wal_checkpoint(TRUNCATE)")
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {busy_timeout}")
        if not is_busy:
            break
        if time.monotonic() >= deadline:
            return False
        time.sleep(4 * CHECKPOINT_ATTEMPT_MILLISECONDS / 1000)
    return True


def get_free_page_ratio(database: Database) -> float:
    if not database.embedded:
        return 0.0
    with database.connect() as connection:
        return _read_pragma(connection, "freelist_count") / _read_pragma(connection, "page_count")


def is_disk_space_low(database: Database) -> bool:
    return database.embedded and _get_free_bytes(database) < LOW_FREE_BYTES


def check_disk_space(database: Database, connection: Connection) -> None:
    """Raise UserError unless the disk has room for the open transaction in both the log and the database.

    A log that cannot be copied into the database cannot be emptied, and then even a deletion fails.
    """
    if not database.embedded:
        return
    database_bytes = _read_pragma(connection, "page_count") * _read_pragma(connection, "page_size")
    growth_bytes = database_bytes - database.path.stat().st_size
    if growth_bytes > 0 and _get_free_bytes(database) < 2 * growth_bytes + MIN_FREE_BYTES:
        raise UserError(
            f"Not enough disk space in {database.path.parent}, so nothing was imported. "
            "Free some space and import again."
        )


def _get_free_bytes(database: Database) -> int:
    free_bytes = shutil.disk_usage(database.path.parent).free
    max_file_bytes, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if max_file_bytes == resource.RLIM_INFINITY:
        return free_bytes
    return min(free_bytes, max_file_bytes - database.path.stat().st_size)


def _read_pragma(connection: Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").one()[0])
