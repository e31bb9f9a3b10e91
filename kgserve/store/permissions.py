"""File permissions that keep personal data private, whatever the umask and the home directory's mode."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def restrict_permissions(path: Path) -> None:
    """Remove other users' access to `path`, if it exists.

    The group keeps its access only if it may write, which is how two accounts share one installation.
    """
    with suppress(FileNotFoundError):
        status = path.stat()
        denied_bits = stat.S_IRWXO | (0 if status.st_mode & stat.S_IWGRP else stat.S_IRWXG)
        if status.st_mode & denied_bits and os.geteuid() in (0, status.st_uid):
            path.chmod(stat.S_IMODE(status.st_mode) & ~denied_bits)


def create_private_directory(path: Path) -> None:
    """Create `path` with mode 0700, or restrict the permissions of the existing directory."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    restrict_permissions(path)
