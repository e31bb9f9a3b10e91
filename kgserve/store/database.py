"""The database handle: connections, transactions and locks, with one interface for SQLite and PostgreSQL."""

import fcntl
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import orjson
import psycopg
from sqlalchemy import URL, Connection, create_engine, delete, event, exc, func, insert, select, update
from sqlalchemy.pool import ConnectionPoolEntry, PoolProxiedConnection

from kgserve.store import schema, tables
from kgserve.store.backup_staging import remove_abandoned_backup
from kgserve.store.database_url import build_database_url, format_database_label
from kgserve.store.errors import UnavailableError, UserError
from kgserve.store.event_settings import load_event_settings
from kgserve.store.job_locks import AdvisoryLock, hold_advisory_lock, hold_file_lock, open_lock_file
from kgserve.store.permissions import restrict_permissions
from kgserve.store.settings import Settings
from kgserve.store.sql import to_json

SQLITE_SETUP = (
    "PRAGMA busy_timeout = 30000",
    "PRAGMA synchronous = FULL",
    "PRAGMA secure_delete = ON",  # overwrite deleted rows and freed pages with zeros
    "PRAGMA cache_size = -32768",
    "PRAGMA mmap_size = 536870912",
    "PRAGMA wal_autocheckpoint = 16384",
    "PRAGMA journal_size_limit = 134217728",
)
POSTGRESQL_SETUP = "SET lock_timeout = '60s'; SET jit = off"
# Behind a pooler a session setting would leak to other clients, so each transaction repeats these.
POSTGRESQL_LOCAL_SETUP = "; SET LOCAL lock_timeout = '60s'; SET LOCAL jit = off"
# A plan cached while a table was small would keep scanning it; a suspended writer must not keep its locks.
POSTGRESQL_BEGIN_WRITE = (
    "BEGIN; SET LOCAL enable_seqscan = off; SET LOCAL idle_in_transaction_session_timeout = '60s'"
)
READ_ONLY_CONNECTION_SECONDS = 1.0
OUTAGES = (
    exc.OperationalError,
    exc.InterfaceError,
    exc.TimeoutError,
    psycopg.OperationalError,
    sqlite3.OperationalError,
)
# PostgreSQL reports these as internal errors, although reconnecting is the remedy.
RECONNECT_ERRORS = (psycopg.errors.ReadOnlySqlTransaction, psycopg.errors.IdleInTransactionSessionTimeout)

_LOCK_STATE = select(tables.state).with_for_update()
_SAVE_STATE = update(tables.state)


def get_current_time() -> int:
    """Return the current time in microseconds since the Unix epoch, as the tables store it."""
    return time.time_ns() // 1000


@dataclass
class State:
    """The row of `tables.state`. A writer's changes to it commit with its other writes."""

    key: int
    revision: int
    catalogue_revision: int
    import_revision: int
    sequence: int
    last_key: int
    events: int
    pending_import: int
    history_revision: int


@dataclass
class Writer:
    """An open write transaction. Writers are serialised, so a check followed by a write is atomic."""

    connection: Connection
    state: State
    revision: int

    def mark_changed(self) -> None:
        """Record that the training data has changed."""
        self.state.revision = self.revision

    def mark_history_changed(self) -> None:
        """Record that events have changed other than by appending, so that derived counts are rebuilt."""
        self.state.revision = self.state.history_revision = self.revision


class _HeldLocks(threading.local):
    def __init__(self) -> None:
        self.locks: list[AdvisoryLock] = []


class Database:
    """A thread-safe connection pool."""

    def __init__(self, url: URL) -> None:
        self.embedded = url.get_backend_name() == "sqlite"
        self.path = Path(url.database or "")
        self.label = format_database_label(url)
        self.engine = create_engine(
            url,
            isolation_level="AUTOCOMMIT",  # _open_transaction issues BEGIN and COMMIT explicitly
            pool_pre_ping=not self.embedded,
            pool_size=8,
            pool_use_lifo=True,  # the connection that wrote last still has its pages cached
            pool_timeout=5,
            hide_parameters=True,
            json_serializer=to_json,
            json_deserializer=orjson.loads,
        )
        self._held = _HeldLocks()
        self._behind_pooler = self._asynchronous_commit = False
        if self.embedded:
            event.listen(self.engine, "connect", self._configure_sqlite)
        else:
            event.listen(self.engine, "connect", self._configure_postgresql, insert=True)
            event.listen(self.engine, "checkout", self._check_checkout)

    def _configure_sqlite(self, connection: sqlite3.Connection, _entry: ConnectionPoolEntry) -> None:
        for statement in SQLITE_SETUP:
            connection.execute(statement)

    def _configure_postgresql(self, connection: psycopg.Connection[Any], entry: ConnectionPoolEntry) -> None:
        connection.autocommit = True
        entry.info["connected_at"] = time.monotonic()
        [(backend_pid, synchronous_commit)] = connection.execute(
            "SELECT pg_backend_pid(), current_setting('synchronous_commit')"
        )
        self._asynchronous_commit = synchronous_commit == "off"
        # A pooler gives its clients a process id of its own making.
        self._behind_pooler = backend_pid != connection.info.backend_pid
        if self._behind_pooler:
            connection.prepare_threshold = None  # the next statement may run in another server session
        else:
            connection.execute(POSTGRESQL_SETUP)

    def _check_checkout(self, _: object, entry: ConnectionPoolEntry, pooled: PoolProxiedConnection) -> None:
        if self.needs_reconnect(pooled):
            raise exc.DisconnectionError("the server is read-only")
        if self._behind_pooler:
            # The connection outlives a failover of the server, which its cached keys must not.
            for name in entry.info.keys() - {"connected_at"}:
                del entry.info[name]

    def needs_reconnect(self, connection: PoolProxiedConnection) -> bool:
        """Return whether `connection` has been open to a read-only server for over a second.

        The URL may lead to a new primary by now. PostgreSQL reports both parameters unasked, so this
        costs no round trip.
        """
        if self.embedded:
            return False
        get_status = connection.pgconn.parameter_status
        return (
            b"on" in (get_status(b"in_hot_standby"), get_status(b"default_transaction_read_only"))
            and time.monotonic() - connection.info["connected_at"] > READ_ONLY_CONNECTION_SECONDS
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield a connection in autocommit mode. An outage or a read-only server raises UnavailableError."""
        try:
            with self.engine.connect() as connection:
                try:
                    yield connection
                except (exc.DBAPIError, psycopg.Error) as error:
                    if not isinstance(getattr(error, "orig", error), RECONNECT_ERRORS):
                        raise
                    connection.invalidate()
                    raise self._build_outage_error(error) from error
        except OUTAGES as error:
            raise self._build_outage_error(error) from error

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yield a connection whose statements all see one snapshot."""
        with self._open_transaction(
            "BEGIN" if self.embedded else "BEGIN ISOLATION LEVEL REPEATABLE READ"
        ) as connection:
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Yield a durable transaction for tables that have no revision. On PostgreSQL it awaits no writer.

        It commits only if this thread still holds each lock that it took with `lock`.
        """
        begin = "BEGIN IMMEDIATE" if self.embedded else POSTGRESQL_BEGIN_WRITE
        if self._asynchronous_commit:
            begin += "; SET LOCAL synchronous_commit = on"
        with self.hold_sqlite_write_lock(), self._open_transaction(begin) as connection:
            yield connection
            for lock in self._held.locks:
                lock.verify(connection)

    @contextmanager
    def write(self) -> Iterator[Writer]:
        """Yield the exclusive write transaction. It is durable when the block ends."""
        with self.transaction() as connection:
            initial_state = connection.execute(_LOCK_STATE).one()._asdict()
            state = State(**initial_state)
            last_revision = max(state.revision, state.catalogue_revision, state.pending_import)
            yield Writer(connection, state, revision=max(last_revision + 1, get_current_time()))
            if vars(state) != initial_state:
                connection.execute(_SAVE_STATE, vars(state))

    @contextmanager
    def lock(self, job: str) -> Iterator[None]:
        """Hold the lock of `job` across all machines, or raise ConflictError. It ends with its process."""
        if self.embedded:
            with hold_file_lock(self.path, job):
                yield
            return
        with self.connect() as connection, hold_advisory_lock(connection, job) as lock:
            held_locks = self._held.locks
            held_locks.append(lock)
            try:
                yield
            finally:
                held_locks.remove(lock)

    def analyze(self) -> None:
        """Update PostgreSQL's planner statistics after a bulk load. SQLite's plans need none."""
        if not self.embedded:
            with self.connect() as connection:
                connection.exec_driver_sql("ANALYZE events, users, items, entities, triples")

    def migrate(self) -> None:
        """Upgrade the schema to the latest revision. Concurrent calls are safe."""
        if self.embedded:
            with self.hold_sqlite_write_lock(), self.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with self.transaction() as connection:
            if not self.embedded:
                connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(b"kgserve migration"))))
            schema.upgrade(connection)

    @contextmanager
    def _open_transaction(self, begin: str) -> Iterator[Connection]:
        with self.connect() as connection:
            connection.exec_driver_sql(begin + POSTGRESQL_LOCAL_SETUP if self._behind_pooler else begin)
            yield connection
            # After an exception, the pool rolls back.
            connection.exec_driver_sql("COMMIT")

    @contextmanager
    def hold_sqlite_write_lock(self) -> Iterator[None]:
        """SQLite's busy handler polls, so one busy writer starves the others. flock wakes them at once."""
        if not self.embedded:
            yield
            return
        with open_lock_file(self.path, "write") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            yield

    def _build_outage_error(self, error: Exception) -> UnavailableError:
        return UnavailableError(
            f"The database {self.label} is not available: {_format_cause(error)}. Check "
            "KGSERVE_DATABASE_URL, that the database is running and writable, and its free disk space."
        )


def open_database(settings: Settings, *, migrate: bool = False, create: bool = True) -> Database:
    """Connect, check the schema, and load into `settings` the stored event settings that it leaves unset.

    An embedded or empty database is migrated automatically, and any other only with `migrate`.
    Without `create`, a missing or empty database is an error.
    """
    database = Database(build_database_url(settings))
    missing_error = UserError(
        f"There is no database at {database.label}. Check --home, KGSERVE_HOME and KGSERVE_DATABASE_URL, "
        "or create it with `trainer import`."
    )
    try:
        if database.embedded:
            if not (create or database.path.exists()):
                raise missing_error
            create_private_database(database.path)
            remove_abandoned_backup(database.path)
        with database.connect() as connection:
            revision = schema.read_revision(connection)
        if not (create or revision):
            raise missing_error
        if revision != schema.HEAD:
            if revision and not (migrate or database.embedded):
                raise UserError(
                    f"The database has schema {revision}, not {schema.HEAD}. Run `kgserve migrate`."
                )
            database.migrate()
        with database.connect() as connection:
            load_event_settings(connection, settings)
    except (OSError, exc.DatabaseError) as error:
        raise UserError(
            f"Cannot use the database {database.label}: {_format_cause(error)}. "
            "Check KGSERVE_HOME and KGSERVE_DATABASE_URL."
        ) from error
    return database


def read_state(database: Database) -> State:
    with database.connect() as connection:
        return State(**connection.execute(select(tables.state)).one()._asdict())


def check_writable(database: Database) -> None:
    """Take the writer lock and commit a write that leaves no row behind. Raises UnavailableError."""
    probe_row = {"name": "write_probe", "value": str(get_current_time())}
    with database.write() as writer:
        writer.connection.execute(insert(tables.facts), probe_row)
        writer.connection.execute(delete(tables.facts).where(tables.facts.c.name == probe_row["name"]))


def create_private_database(path: Path) -> None:
    """Create an empty SQLite file with mode 0600, or restrict an existing one. Its log inherits the mode."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    # Opening an existing database here would, on close, release this process's POSIX locks on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    for suffix in "", "-wal", "-shm":
        restrict_permissions(Path(f"{path}{suffix}"))


def _format_cause(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]
