"""Deleting the staged rows of an import that failed or was killed."""

from contextlib import suppress

from sqlalchemy import delete, select

from kgserve.store import sqlite_files
from kgserve.store.database import Database, read_state
from kgserve.store.errors import ConflictError, UnavailableError
from kgserve.store.items import item_exists
from kgserve.store.key_cache import invalidate_key_caches
from kgserve.store.tables import event_is_visible, events, items, user_is_visible, users

MAX_CHUNK_ROWS = 50_000
MIN_CHUNK_ROWS = 50
# Writers wait for a rebuild of the whole SQLite file, so it must free at least this fraction of it.
MIN_VACUUM_FREE_PAGE_RATIO = 0.1


def discard_abandoned_import(database: Database) -> None:
    """Delete any staged rows, unless their import is still running or the database is not writable."""
    if read_state(database).pending_import:
        with suppress(ConflictError, UnavailableError), database.lock("import"):
            discard_staged_rows(database)


def discard_staged_rows(database: Database) -> None:
    """Delete any staged rows and free their disk space. The caller holds the import lock."""
    if not read_state(database).pending_import:
        return
    sqlite_files.truncate_log(database)
    with database.write() as writer:
        writer.state.pending_import = writer.revision  # stops an importer that has lost its lock
    chunk_rows = MAX_CHUNK_ROWS
    for table, is_staged in ((events, ~event_is_visible), (users, ~user_is_visible), (items, ~item_exists)):
        [key] = table.primary_key
        while True:
            staged_keys = select(key).where(is_staged).limit(chunk_rows).correlate(None)
            try:
                with database.write() as writer:
                    invalidate_key_caches(writer.connection)
                    deleted_count = writer.connection.execute(
                        delete(table).where(key.in_(staged_keys))
                    ).rowcount
            except UnavailableError:
                # A deletion needs room in the write-ahead log, and a smaller one needs less.
                if not database.embedded or chunk_rows <= MIN_CHUNK_ROWS:
                    raise
                chunk_rows //= 4
                sqlite_files.truncate_log(database)
                continue
            if deleted_count < chunk_rows:
                break
    with database.write() as writer:
        writer.state.pending_import = 0
    with suppress(UnavailableError):  # without room for a rebuild, the free pages are reused instead
        sqlite_files.truncate_log(database)
        if sqlite_files.get_free_page_ratio(database) >= MIN_VACUUM_FREE_PAGE_RATIO:
            sqlite_files.vacuum_database(database)
