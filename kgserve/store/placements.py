"""Placements: list options that are stored under a name."""

import secrets
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select

from kgserve.store.database import Database
from kgserve.store.errors import ConflictError, NotFoundError
from kgserve.store.metadata import find_metadata, write_metadata
from kgserve.store.tables import experiments, placements

MAX_PLACEMENTS = 1_000  # every worker keeps all of them in memory
REVISION_KEY = "placement_revision"  # of the metadata; a random text that every change replaces

Definition = dict[str, Any]


class PlacementSnapshot(NamedTuple):
    revision: str
    definitions: dict[str, Definition]  # by name, in alphabetical order


def read_placements(database: Database) -> PlacementSnapshot:
    with database.read() as connection:
        rows = connection.execute(select(placements).order_by(placements.c.name))
        definitions = {row.name: row.definition for row in rows}
        return PlacementSnapshot(find_metadata(connection, REVISION_KEY) or "", definitions)


def get_placement(database: Database, name: str) -> Definition:
    with database.connect() as connection:
        return require_placement(connection, name)


def require_placement(connection: Connection, name: str) -> Definition:
    definition: Definition | None = connection.scalar(
        select(placements.c.definition).where(placements.c.name == name)
    )
    if definition is None:
        raise NotFoundError(f"Placement {name!r} does not exist.")
    return definition


def put_placement(database: Database, name: str, definition: Definition) -> None:
    """Create or replace a placement. The caller has validated `definition`."""
    with database.write() as writer:
        connection = writer.connection
        _delete_row(connection, name)
        if connection.execute(select(func.count()).select_from(placements)).scalar_one() >= MAX_PLACEMENTS:
            raise ConflictError(f"The limit of {MAX_PLACEMENTS:,} placements is reached. Delete one first.")
        connection.execute(insert(placements), {"name": name, "definition": definition})


def delete_placement(database: Database, name: str) -> None:
    running = select(experiments.c.name, experiments.c.arms).where(experiments.c.stopped_at.is_(None))
    with database.write() as writer:
        require_placement(writer.connection, name)
        for experiment, arms in writer.connection.execute(running).all():
            if any(arm.get("placement") == name for arm in arms):
                raise ConflictError(f"Experiment {experiment!r} serves placement {name!r}. Stop it first.")
        _delete_row(writer.connection, name)


def _delete_row(connection: Connection, name: str) -> None:
    """Delete the row of `name`, if there is one, and replace the revision."""
    connection.execute(delete(placements).where(placements.c.name == name))
    write_metadata(connection, REVISION_KEY, secrets.token_hex(8))
