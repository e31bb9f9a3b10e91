"""Deleting what killed commands and earlier erasures have left on disk."""

from kgserve.store.backup_staging import remove_abandoned_backup
from kgserve.store.bulk.discard import discard_abandoned_import
from kgserve.store.database import Database
from kgserve.store.scratch_directories import remove_abandoned_directories
from kgserve.store.sqlite_files import vacuum_if_requested


def remove_abandoned_files(database: Database) -> None:
    """Delete the temporary copies of the data that a killed backup or import has left."""
    if database.embedded:
        remove_abandoned_backup(database.path)
    remove_abandoned_directories()


def clean_up_storage(database: Database) -> None:
    """Delete abandoned files and staged rows, and rebuild the SQLite file if an erasure has requested it."""
    remove_abandoned_files(database)
    discard_abandoned_import(database)
    vacuum_if_requested(database)
