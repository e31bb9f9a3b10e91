"""Backup and restore of an installation that uses SQLite. A backup is itself a valid home directory."""

import os
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from kgserve.store.backup_staging import create_staging_directory
from kgserve.store.database import Database, create_private_database
from kgserve.store.database_url import DATABASE_FILE_NAME, build_database_url
from kgserve.store.errors import ConflictError, UserError
from kgserve.store.model_store import ModelStore, VersionMissingError, sync_to_disk
from kgserve.store.settings import SETTINGS_FILE_NAME, Settings, load_settings
from kgserve.store.sql import get_driver_connection

_DATABASE_URL_ENTRY = re.compile(
    r"""^[ \t]*["']?database_url["']?[ \t]*=[ \t]*("{3}|'{3}|"|')(?s:.*?)\1.*\n?""", re.MULTILINE
)


def create_backup(settings: Settings, output_directory: Path) -> list[str]:
    """Write one snapshot of the installation to `output_directory`, atomically.

    Returns the names of the registered versions whose files the model store lacks.
    """
    with Database(build_database_url(settings)) as database:
        if not database.embedded:
            raise UserError("Back up PostgreSQL with pg_dump, then copy the model store.")
        if not database.path.exists():
            raise UserError(f"There is no database at {database.path}. Check KGSERVE_HOME.")
        if output_directory.exists():
            raise UserError(f"{output_directory} exists. Name a new directory.")
        try:
            with create_staging_directory(database.path, output_directory.parent) as staging_directory:
                version_names = _copy_database(database, staging_directory / DATABASE_FILE_NAME)
                missing_names = _copy_versions(
                    ModelStore(settings), version_names, staging_directory / "models"
                )
                _copy_settings_file(settings.home, staging_directory)
                os.sync()
                staging_directory.rename(output_directory)
                sync_to_disk(output_directory.parent)
        except OSError as error:
            raise UserError(
                f"Cannot write the backup {output_directory}: {error}. "
                f"Check the free space and the permissions of {output_directory.absolute().parent}."
            ) from error
    return missing_names


def restore_backup(backup_directory: Path, home: Path | None, *, replace: bool) -> Path:
    """Copy a backup to the configured database and model store, and return the database's path.

    The backup's kgserve.toml is used if the home has none. An existing database needs `replace`.
    """
    if not (backup_directory / DATABASE_FILE_NAME).is_file():
        raise UserError(f"{backup_directory} is not a backup: it has no {DATABASE_FILE_NAME}.")
    settings = load_settings(home=home)
    try:
        _check_restore_target(settings, replace=replace)
        if not (settings.home / SETTINGS_FILE_NAME).exists():
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            _copy_settings_file(backup_directory, settings.home)
            settings = load_settings(home=home)
        store = ModelStore(settings)
        for version_directory in backup_directory.glob("models/[!.]*"):
            store.remove(version_directory.name)
            store.publish(version_directory, version_directory.name)
        database_path = Path(build_database_url(settings).database or "")
        _replace_database(backup_directory / DATABASE_FILE_NAME, database_path)
    except (OSError, sqlite3.DatabaseError) as error:
        raise UserError(f"Cannot restore {backup_directory} to {settings.home}: {error}.") from error
    return database_path


def _copy_database(database: Database, target_path: Path) -> list[str]:
    """Copy the database with SQLite's online backup, and return the names of the copy's versions."""
    target_path.touch(mode=0o600)
    with database.connect() as connection:
        try:
            with closing(sqlite3.connect(target_path)) as target:
                get_driver_connection(connection).backup(target)
                return [name for (name,) in target.execute("SELECT name FROM versions")]
        except sqlite3.OperationalError as error:  # otherwise reported as an outage of the source database
            raise OSError(error) from error
        except sqlite3.DatabaseError as error:
            raise UserError(f"Cannot read the database {database.label}: {error}.") from error


def _copy_versions(store: ModelStore, names: list[str], target_directory: Path) -> list[str]:
    missing_names = []
    target_directory.mkdir(mode=0o700)
    for name in names:
        try:
            source_directory = store.fetch(name)
            (target_directory / name).mkdir()
            for path in list(source_directory.iterdir()):
                shutil.copyfile(path, target_directory / name / path.name)
        except (VersionMissingError, FileNotFoundError):  # it may be pruned during the copy
            shutil.rmtree(target_directory / name, ignore_errors=True)
            missing_names.append(name)
    return missing_names


def _copy_settings_file(source_directory: Path, target_directory: Path) -> None:
    """Copy kgserve.toml without `database_url`, which would lead a restored home to the original file."""
    with suppress(FileNotFoundError):
        text = (source_directory / SETTINGS_FILE_NAME).read_text(encoding="utf-8-sig")
        target_path = target_directory / SETTINGS_FILE_NAME
        target_path.touch(mode=0o600)
        target_path.write_text(_DATABASE_URL_ENTRY.sub("", text), encoding="utf-8")


def _check_restore_target(settings: Settings, *, replace: bool) -> None:
    url = build_database_url(settings)
    if url.get_backend_name() != "sqlite":
        raise UserError("KGSERVE_DATABASE_URL names PostgreSQL. Restore it with pg_restore.")
    if not Path(url.database or "").exists():
        return
    if not replace:
        raise ConflictError(f"The database {url.database} exists. Pass --replace to overwrite it.")
    try:
        with closing(sqlite3.connect(url.database or "", timeout=0)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    except sqlite3.DatabaseError as error:  # a damaged database is a reason to restore, not an obstacle
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise ConflictError(
                f"The database {url.database} is in use. Stop the server and the trainer first."
            ) from error


def _replace_database(source_path: Path, database_path: Path) -> None:
    create_private_database(database_path)
    with create_staging_directory(database_path, database_path.parent) as staging_directory:
        staged_path = staging_directory / DATABASE_FILE_NAME
        with closing(sqlite3.connect(source_path)) as source, closing(sqlite3.connect(staged_path)) as target:
            source.backup(target)
        shutil.copymode(database_path, staged_path)
        if os.geteuid() == 0:
            shutil.chown(staged_path, database_path.stat().st_uid, database_path.stat().st_gid)
        sync_to_disk(staged_path)
        for suffix in "-wal", "-shm":  # SQLite would apply the old log to the new file
            Path(f"{database_path}{suffix}").unlink(missing_ok=True)
        staged_path.replace(database_path)
        sync_to_disk(database_path.parent)
