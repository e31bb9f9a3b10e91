"""Non-blocking locks that allow one process at a time to run a job, such as a training or an import."""

import fcntl
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from sqlalchemy import Connection, exc, func, select, text

from kgserve.store.errors import ConflictError, LockLostError

# The lock belongs to an open transaction, which a pooler in transaction mode pins to one server session.
# READ COMMITTED holds no snapshot while idle, so it does not delay VACUUM. The server's keepalives release
# the lock of a client whose machine has disappeared.
_BEGIN_LOCK_TRANSACTION = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10;
    SET LOCAL tcp_keepalives_count = 3;
    SELECT set_config(name, '0', true) FROM pg_settings
    WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout')
"""
_FIND_GRANTED_LOCK = text(
    "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND granted AND objid::bigint = :lock_id "
    "AND pid = :backend_pid"
)


class AdvisoryLock(NamedTuple):
    job: str
    lock_id: int
    backend_pid: int

    def verify(self, connection: Connection) -> None:
        """Raise LockLostError unless the server of `connection` still grants this lock to its session."""
        if not connection.scalar(
            _FIND_GRANTED_LOCK, {"lock_id": self.lock_id, "backend_pid": self.backend_pid}
        ):
            raise LockLostError(
                f"The {self.job} lock was lost, because its PostgreSQL session (pid {self.backend_pid}) "
                f"ended. The {self.job} stopped without storing its result. Run it again."
            )


@contextmanager
def hold_advisory_lock(connection: Connection, job: str) -> Iterator[AdvisoryLock]:
    """Hold the PostgreSQL advisory lock of `job` on `connection`, which must not be used meanwhile."""
    lock_id = zlib.crc32(f"kgserve {job}".encode())
    connection.exec_driver_sql(_BEGIN_LOCK_TRANSACTION)
    try:
        if not connection.scalar(select(func.pg_try_advisory_xact_lock(lock_id))):
            raise _build_conflict_error(job)
        # A statement without parameters uses the simple query protocol, which leaves no portal open.
        yield AdvisoryLock(job, lock_id, connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one())
    finally:
        with suppress(exc.SQLAlchemyError):  # a session that has ended holds no lock
            connection.exec_driver_sql("ROLLBACK")


@contextmanager
def hold_file_lock(database_path: Path, job: str) -> Iterator[None]:
    """Hold the lock of `job` for the SQLite database at `database_path`."""
    with open_lock_file(database_path, job) as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _build_conflict_error(job) from None
        yield


def open_lock_file(database_path: Path, job: str) -> IO[bytes]:
    """Open the lock file of `job`. A new one gets the database's permissions."""
    path, flags = f"{database_path}.{job}-lock", os.O_RDONLY
    try:
        descriptor = os.open(path, flags)
    except FileNotFoundError:
        descriptor = os.open(path, flags | os.O_CREAT, stat.S_IMODE(database_path.stat().st_mode))
    return os.fdopen(descriptor, "rb", buffering=0)


def _build_conflict_error(job: str) -> ConflictError:
    return ConflictError(f"Another {job} is running on this database. Wait for it to end, or stop it.")
