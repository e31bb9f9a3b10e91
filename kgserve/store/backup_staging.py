"""The temporary directory of a running backup or restore.

Its path is recorded beside the database before it is created. If the process is killed, the next command
finds the record and deletes the directory, which holds a copy of every user's events.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kgserve.store.errors import ConflictError
from kgserve.store.job_locks import hold_file_lock

JOB = "backup"
STAGING_PREFIX = ".backup-"


@contextmanager
def create_staging_directory(database_path: Path, parent_directory: Path) -> Iterator[Path]:
    """Yield a new private directory in `parent_directory`, which is deleted unless the block renames it."""
    directory = parent_directory.absolute() / f"{STAGING_PREFIX}{secrets.token_hex(8)}"
    with hold_file_lock(database_path, JOB):
        _remove_recorded_directory(database_path)
        try:
            _get_record_path(database_path).symlink_to(directory)
            directory.mkdir(mode=0o700, parents=True)
            yield directory
        finally:
            _remove_recorded_directory(database_path)


def remove_abandoned_backup(database_path: Path) -> None:
    """Delete the staging directory of a killed backup. That of a running backup is left."""
    if _get_record_path(database_path).is_symlink():
        with suppress(ConflictError), hold_file_lock(database_path, JOB):
            _remove_recorded_directory(database_path)


def _remove_recorded_directory(database_path: Path) -> None:
    record_path = _get_record_path(database_path)
    if not record_path.is_symlink():
        return
    directory = record_path.readlink()
    if directory.name.startswith(STAGING_PREFIX):
        shutil.rmtree(directory, ignore_errors=True)
    if not os.path.lexists(directory):
        record_path.unlink()


def _get_record_path(database_path: Path) -> Path:
    """The record is a symbolic link, because creating one is atomic."""
    return Path(f"{database_path}.backup-staging")
