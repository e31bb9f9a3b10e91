"""The files of model versions, in a directory or on S3. The registry records which versions exist."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import fsspec

from kgserve.store.errors import UnavailableError, UserError
from kgserve.store.permissions import create_private_directory, restrict_permissions
from kgserve.store.settings import Settings

STAGING_PREFIX = ".staging-"
MAX_CACHED_VERSIONS = 8

Loaded = TypeVar("Loaded")


class VersionMissingError(UnavailableError):
    """The model store answered, and it has no files of the requested version."""


class ModelStore:
    """One directory of files per version. A version on S3 is read through a cached copy in the home."""

    def __init__(self, settings: Settings) -> None:
        self.address = settings.model_store or str(settings.home / "models")
        if "://" in self.address and not self.address.startswith(("s3://", "file://")):
            raise UserError(
                f"KGSERVE_MODEL_STORE must be a directory or s3://bucket/prefix, not {self.address}."
            )
        self.remote = self.address.startswith("s3://")
        options = {"use_listings_cache": False, "skip_instance_cache": True} if self.remote else {}
        self._filesystem, self._root = fsspec.url_to_fs(self.address, **options)
        self._local_root = settings.home / "model-cache" if self.remote else Path(self._root)
        self._in_home = self.remote or not settings.model_store

    def publish(self, source_directory: Path, name: str) -> None:
        """Copy a version's files into the store, durably. Nothing reads them until it is registered."""
        with self._translate_errors(f"write version {name} to"):
            paths = list(source_directory.iterdir())
            if self.remote:
                self._filesystem.put(
                    [str(path) for path in paths], [f"{self._root}/{name}/{path.name}" for path in paths]
                )
                return
            with self._stage_version(name) as staging_directory:
                for path in paths:
                    shutil.copyfile(path, staging_directory / path.name)

    def exists(self, name: str) -> bool:
        with self._translate_errors(f"find version {name} in"):
            return bool(self._list_files(name))

    def fetch(self, name: str) -> Path:
        """Return a local directory with the version's files. Concurrent calls are safe."""
        directory = self._local_root / name
        with self._translate_errors(f"read version {name} from"):
            if self._in_home:
                restrict_permissions(self._local_root)
            if directory.exists():
                return directory
            if not (paths := self._list_files(name)):
                raise VersionMissingError(
                    f"The files of version {name} are missing from the model store {self.address}. "
                    "Check KGSERVE_MODEL_STORE, restore them from a backup, or run `trainer train`."
                )
            with self._stage_version(name) as staging_directory:
                for path in paths:
                    self._filesystem.get_file(path, str(staging_directory / Path(path).name))
            self._evict_cached_versions()
        return directory

    def open(self, name: str, load: Callable[[Path], Loaded]) -> Loaded:
        """Return `load(directory)` for the version. A cached copy that fails to load is downloaded again."""
        if self.remote:
            directory = self.fetch(name)
            with suppress(Exception):
                return load(directory)
            shutil.rmtree(directory, ignore_errors=True)
        directory = self.fetch(name)
        try:
            return load(directory)
        except Exception as error:
            if self.remote:
                shutil.rmtree(directory, ignore_errors=True)
            # An I/O error, such as that of a network file system, does not mean that the version is damaged.
            cause = error.__cause__
            if isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError):
                raise self._build_error(f"read version {name} from", cause) from error
            raise

    def remove_staging_directories(self) -> None:
        """Remove the partial copies that a killed trainer left. The caller holds the training lock."""
        if not self.remote:
            for directory in self._local_root.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(directory, ignore_errors=True)

    def remove(self, name: str) -> None:
        """Delete the version's files. Raises UnavailableError if any of them remains."""
        with self._translate_errors(f"remove version {name} from"):
            with suppress(FileNotFoundError):
                self._filesystem.rm(f"{self._root}/{name}", recursive=True)
            # S3 reports the keys that a bulk delete refused in a successful response, which s3fs ignores.
            if remaining_paths := self._list_files(name):
                raise OSError(f"deleting {remaining_paths[0]} was refused")

    def check_access(self) -> None:
        """Write a file, read it back and delete it."""
        with self._translate_errors("use"):
            probe_path = f"{self._root}/.probe-{secrets.token_hex(4)}"
            if not self.remote:
                self._create_local_root()
            self._filesystem.pipe_file(probe_path, b"probe")
            self._filesystem.cat_file(probe_path)
            self._filesystem.rm_file(probe_path)

    def _list_files(self, name: str) -> list[str]:
        try:
            return list(self._filesystem.ls(f"{self._root}/{name}", detail=False))
        except FileNotFoundError:
            return []

    def _create_local_root(self) -> None:
        """A directory outside the home that already exists keeps the permissions that its operator set."""
        if self._in_home or not self._local_root.exists():
            create_private_directory(self._local_root)

    @contextmanager
    def _stage_version(self, name: str) -> Iterator[Path]:
        """Yield a temporary directory, which is synced and renamed to `name` if the block succeeds."""
        self._create_local_root()
        staging_directory = self._local_root / f"{STAGING_PREFIX}{secrets.token_hex(8)}"
        staging_directory.mkdir()
        try:
            yield staging_directory
            for path in (*staging_directory.iterdir(), staging_directory):
                sync_to_disk(path)
            try:
                staging_directory.rename(self._local_root / name)
            except OSError:
                # Another worker may have downloaded the same version first.
                if not (self.remote and (self._local_root / name).exists()):
                    raise
            sync_to_disk(self._local_root)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def _evict_cached_versions(self) -> None:
        # A process that has memory-mapped a version's files keeps them after they are unlinked.
        with suppress(FileNotFoundError):
            directories = sorted(self._local_root.iterdir(), key=lambda path: path.stat().st_mtime)
            for directory in directories[:-MAX_CACHED_VERSIONS]:
                shutil.rmtree(directory, ignore_errors=True)

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        error_types: tuple[type[Exception], ...] = (OSError,)
        if self.remote:
            import aiohttp
            from botocore.exceptions import BotoCoreError, ClientError

            error_types += (BotoCoreError, ClientError, aiohttp.ClientError)
        try:
            yield
        except error_types as error:
            raise self._build_error(action, error) from error

    def _build_error(self, action: str, error: Exception) -> UnavailableError:
        cause = f"{error} is missing" if type(error) is FileNotFoundError and not error.errno else error
        return UnavailableError(
            f"Cannot {action} the model store {self.address}: {cause}. "
            "Check KGSERVE_MODEL_STORE, its credentials and its free space."
        )


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
