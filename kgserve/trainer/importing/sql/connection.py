"""A read-only connection to a source database, with errors that contain no password."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, exc, make_url

from kgserve.store.errors import UserError

CONNECT_TIMEOUT_SECONDS = 10
# The statement that makes a connection's transaction read-only, by SQLAlchemy backend name.
READ_ONLY_STATEMENTS = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = ON",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
}
# Drivers whose package is not named as their module.
DRIVER_PACKAGES = {
    "MySQLdb": "mysqlclient",
    "mysql": "mysql-connector-python",
    "psycopg2": "psycopg2-binary",
    "cx_Oracle": "cx-Oracle",
}
DIALECT_PACKAGES = {
    "bigquery": "sqlalchemy-bigquery",
    "clickhouse": "clickhouse-sqlalchemy",
    "databricks": "databricks-sqlalchemy",
    "duckdb": "duckdb-engine",
    "redshift": "sqlalchemy-redshift",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "trino[sqlalchemy]",
}
_SECRET_PARAMETER = r"(?i)\w*(?:pass|pwd|secret|token|key|credentials)\w*"


def parse_source_url(text: str, base_directory: Path) -> URL:
    """Parse a SQLAlchemy URL in which `${NAME}` is an environment variable.

    A relative SQLite path is resolved against `base_directory`.
    """
    try:
        url = make_url(re.sub(r"\$\{(\w+)\}", _expand_variable, text))
    except (exc.ArgumentError, ValueError):
        raise UserError(
            "The source URL must look like postgresql://user:password@host/name or sqlite:///file.db. "
            "Percent-encode special characters in the password."
        ) from None
    # The rest of a password after an @ would be parsed as the host or the database, and printed as such.
    if url.password and "@" in f"{url.host}/{url.database}":
        raise UserError("The source URL has an @ in its password. Write it as %40.")
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and not (url.database or "").startswith("file:"):
        url = url.set(database=str(base_directory.absolute() / Path(url.database or "").expanduser()))
    return url


def _expand_variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise UserError(f"The source URL uses the environment variable {match[1]}, which is not set.")
    value = os.environ[match[1]]
    return value if match[0] == match.string else quote(value, safe="")


def format_source_label(url: URL) -> str:
    """Return the address of the database, without credentials and parameters."""
    label = URL.create(url.get_backend_name(), host=url.host, port=url.port, database=url.database)
    return label.render_as_string()


@contextmanager
def connect_read_only(url: URL) -> Iterator[Connection]:
    """Yield a connection in a transaction that is never committed. Database errors become UserError."""
    engine = _create_engine(url)
    try:
        with engine.connect() as connection:
            if statement := READ_ONLY_STATEMENTS.get(url.get_backend_name()):
                connection.exec_driver_sql(statement)
            yield connection
    except (exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        detail = " ".join(_redact_secrets(str(getattr(error, "orig", None) or error), url).split())
        raise UserError(f"Cannot read from {format_source_label(url)}: {detail}") from None
    finally:
        engine.dispose()


def _create_engine(url: URL) -> Engine:
    backend_name = url.get_backend_name()
    if backend_name == "sqlite" and not (path := url.database or "").startswith("file:"):
        # Without mode=ro, SQLite would create a missing file.
        url = url.set(database=f"file:{quote(path)}").update_query_dict({"mode": "ro", "uri": "true"})
    elif url.drivername.startswith("postgresql+psycopg"):
        url = url.set(query={"connect_timeout": str(CONNECT_TIMEOUT_SECONDS), **url.query})
    try:
        return create_engine(url, poolclass=NullPool)
    except ImportError as error:
        module_name = (error.name or url.get_driver_name()).partition(".")[0]
        raise UserError(
            f"The driver {module_name} for {url.drivername}:// is not installed. "
            f"Install it: pip install {DRIVER_PACKAGES.get(module_name, module_name)}"
        ) from None
    except exc.NoSuchModuleError:
        package = DIALECT_PACKAGES.get(backend_name)
        advice = f"Install it: pip install '{package}'" if package else "Check the URL, or install it."
        raise UserError(f"No SQLAlchemy driver for {url.drivername}:// is installed. {advice}") from None
    except (exc.ArgumentError, ValueError, TypeError) as error:
        raise UserError(f"Invalid source URL: {_redact_secrets(str(error), url)}") from None


def _redact_secrets(text: str, url: URL) -> str:
    secrets = [url.password]
    for name, values in url.normalized_query.items():
        for value in values:
            # An ODBC connection string is one parameter with its own name=value pairs.
            secrets += re.findall(rf"{_SECRET_PARAMETER}=([^;]+)", f"{name}={value}")
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return text
