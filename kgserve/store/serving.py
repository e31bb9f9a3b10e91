"""The reads behind every request: one statement for all queued requests."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, Select, func, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from kgserve.store.columns import EVENT_COLUMNS, EventColumns, aggregate_columns, parse_event_columns
from kgserve.store.database import OUTAGES, Database
from kgserve.store.keys import TOKEN_SECRET_KEY
from kgserve.store.placements import REVISION_KEY
from kgserve.store.sql import get_driver_connection, match_any
from kgserve.store.tables import api_keys, event_is_visible, events, facts, state, user_is_visible, users


class StoreRevision(NamedTuple):
    """The catalogue revision, event sequence number and active API keys, read in one statement."""

    catalogue_revision: int
    sequence: int
    history_revision: int
    server_start_time: float  # changes with a restart or failover of PostgreSQL, which can lose commits
    api_keys: str  # "digest scope" for each active key, joined by commas
    placement_revision: str
    token_secret: str  # empty until the first browser token is issued


class User(NamedTuple):
    key: int  # of the account, for a merged visitor
    revision: int


class _ServerStartTime(FunctionElement[float]):
    inherit_cache = True


@compiles(_ServerStartTime)
def _compile_server_start_time(_: _ServerStartTime, compiler: SQLCompiler, **__: Any) -> str:
    return "0" if compiler.dialect.name == "sqlite" else "date_part('epoch', pg_postmaster_start_time())"


_account = users.alias("account")
_active_keys = select(func.aggregate_strings(api_keys.c.digest + " " + api_keys.c.scope, ","))
_REVISION = select(
    state.c.catalogue_revision,
    state.c.sequence,
    _active_keys.where(api_keys.c.revoked_at.is_(None)).scalar_subquery(),
    state.c.import_revision,
    users.c.user_id,
    _account.c.key,
    _account.c.revision,
    _ServerStartTime(),
    state.c.history_revision,
    *(
        select(facts.c.value).where(facts.c.name == name).scalar_subquery()
        for name in (REVISION_KEY, TOKEN_SECRET_KEY)
    ),
).select_from(
    state.outerjoin(users, match_any(users.c.user_id, "values") & user_is_visible).outerjoin(
        _account, _account.c.key == func.coalesce(users.c.merged_into, users.c.key)
    )
)
_HISTORIES = aggregate_columns(*EVENT_COLUMNS).where(match_any(events.c.user_key, "values"), event_is_visible)


class ServingReader:
    """Runs precompiled statements on the driver of one reserved connection. It is not thread-safe.

    Both reads take 59 µs for one user and 180 µs for 16. With SQLAlchemy's `execute` they take 175 and 327 µs
    on a reserved connection, and 256 and 450 µs on a pooled one (Amazon-book, SQLite; CPU time, medians).
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._exit_stack = ExitStack()
        self._connection: Connection | None = None
        self._revision_sql, self._histories_sql = map(self._compile_statement, (_REVISION, _HISTORIES))

    def read_revision(self, user_ids: Collection[str]) -> tuple[StoreRevision, dict[str, User]]:
        """Return the store's revision and, from the same statement, those of `user_ids` that exist."""
        rows = self._fetch_rows(self._revision_sql, user_ids)
        catalogue_revision, sequence, keys, import_revision = rows[0][:4]
        users_by_id = {
            row[4]: User(row[5], max(row[6], import_revision)) for row in rows if row[4] is not None
        }
        metadata = [orjson.loads(value) if value else "" for value in rows[0][9:11]]
        revision = StoreRevision(catalogue_revision, sequence, rows[0][8], rows[0][7], keys or "", *metadata)
        return revision, users_by_id

    def read_histories(self, user_keys: Collection[int]) -> EventColumns:
        """Return the users' events, sorted by user key and then by sequence number."""
        return parse_event_columns(self._fetch_rows(self._histories_sql, user_keys)[0]).sort_by_user()

    def close(self) -> None:
        self._connection = None
        self._exit_stack.close()

    def _compile_statement(self, statement: Select[*tuple[Any, ...]]) -> str:
        """Return SQL with literal constants, and the driver's placeholder for the list parameter `values`."""
        bound = statement.params(values=["placeholder"])
        sql = str(bound.compile(self._database.engine, compile_kwargs={"literal_binds": True}))
        return sql.replace("""'["placeholder"]'""", "?" if self._database.embedded else "%s")

    def _fetch_rows(self, sql: str, values: Collection[int] | Collection[str]) -> list[Any]:
        parameters = (orjson.dumps(list(values)).decode(),)
        if self._connection is not None:
            with suppress(*OUTAGES):
                rows = get_driver_connection(self._connection).execute(sql, parameters).fetchall()
                if not self._database.needs_reconnect(self._connection.connection):
                    return list(rows)
            self._connection.invalidate()
            self.close()
        with ExitStack() as stack:  # `connect` raises UnavailableError if the outage continues
            connection = stack.enter_context(self._database.connect())
            rows = connection.exec_driver_sql(sql, parameters).all()
            self._connection, self._exit_stack = connection, stack.pop_all()
        return list(rows)


def read_server_start_time(database: Database) -> float:
    """Return the current value of `StoreRevision.server_start_time`."""
    with database.connect() as connection:
        return connection.execute(select(_ServerStartTime())).scalar_one()
