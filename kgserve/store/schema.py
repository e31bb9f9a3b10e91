"""Read a database's Alembic revision, and upgrade it to HEAD."""

from sqlalchemy import Connection, inspect, text

from kgserve.store.errors import UserError

# A constant, so that startup need not import Alembic. A test checks that it is the last revision.
HEAD = "0002"


def read_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def upgrade(connection: Connection) -> None:
    """Apply the missing revisions inside the caller's transaction."""
    from alembic import command, config, util

    options = config.Config(attributes={"connection": connection})
    options.set_main_option("script_location", "kgserve:migrations")
    try:
        command.upgrade(options, "head")
    except util.CommandError as error:
        raise UserError(
            f"The database has schema {read_revision(connection)}, which this kgserve does not know. "
            "Install the newer kgserve that wrote it."
        ) from error
