"""Conversion of the `database_url` setting to a SQLAlchemy URL with the driver and the timeouts."""

import re
from contextlib import suppress

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, exc, make_url

from kgserve.store.errors import UserError
from kgserve.store.settings import Settings

DATABASE_FILE_NAME = "kgserve.db"
# An unreachable host fails a connection attempt in 2 s and an established connection in about 5 s.
POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "2",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
}
# libpq's postgresql://host1:5432,host2:5432/name, which SQLAlchemy's parser rejects.
_MULTI_HOST_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://((?:[^@/]*@)?[^@/?]*,[^@/?]*(?:[/?].*)?)")


def build_database_url(settings: Settings) -> URL:
    """Return the URL of the configured database. Parameters in `database_url` override the defaults."""
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.home.absolute() / DATABASE_FILE_NAME))
    with suppress(exc.ArgumentError, psycopg.ProgrammingError, ValueError):
        url = _parse_url(settings.database_url)
        if url.get_backend_name() in ("postgresql", "postgres"):
            # With several hosts, libpq would otherwise stay on the first one that answers, even a standby.
            session = {"target_session_attrs": "read-write"} if "," in _format_hosts(url) else {}
            return url.set(
                drivername="postgresql+psycopg", query={**POSTGRESQL_TIMEOUTS, **session, **url.query}
            )
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return url.set(drivername="sqlite")
    raise UserError(
        "KGSERVE_DATABASE_URL must look like postgresql://user:password@host/name, "
        "postgresql://user:password@host1:5432,host2:5432/name or sqlite:///file."
    )


def format_database_label(url: URL) -> str:
    """Return the database's file or address, without a password, for messages."""
    if url.get_backend_name() == "sqlite":
        return url.database or ""
    user_prefix = f"{url.username}@" if url.username else ""
    return f"postgresql://{user_prefix}{_format_hosts(url)}/{url.database or ''}"


def _parse_url(text: str) -> URL:
    if not (match := _MULTI_HOST_URL.fullmatch(text)):
        return make_url(text)
    parameters = {name: str(value) for name, value in conninfo_to_dict(f"postgresql://{match[1]}").items()}
    if not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise ValueError("a port is not a number")
    username, database_name = parameters.pop("user", None), parameters.pop("dbname", None)
    return URL.create("postgresql", username=username, database=database_name, query=parameters)


def _format_hosts(url: URL) -> str:
    if url.host:
        return f"{url.host}:{url.port}" if url.port else url.host
    return ",".join(url.normalized_query.get("host", ()))
