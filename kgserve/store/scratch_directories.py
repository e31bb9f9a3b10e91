"""Temporary directories for personal data, which a later command deletes if their process is killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOCKED_SUFFIX = ".kgserve-scratch"


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a private directory in TMPDIR, which is locked until it is deleted."""
    unlocked_directory = Path(tempfile.mkdtemp())
    directory = unlocked_directory.with_suffix(LOCKED_SUFFIX)
    with _lock_directory(unlocked_directory):
        unlocked_directory.rename(directory)  # only now can remove_abandoned_directories find it
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def remove_abandoned_directories() -> None:
    """Delete each scratch directory in TMPDIR whose process has ended."""
    with suppress(OSError):  # there may be no writable TMPDIR
        for directory in Path(tempfile.gettempdir()).glob(f"*{LOCKED_SUFFIX}"):
            with suppress(OSError), _lock_directory(directory):  # in use, or another account's
                shutil.rmtree(directory)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
