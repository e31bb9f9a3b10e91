"""A key-value store of JSON metadata, such as band edges and tuned settings, in the `facts` table."""

from typing import TYPE_CHECKING, Any

import orjson
from sqlalchemy import Connection, bindparam, delete, insert, select

from kgserve.store.sql import to_json
from kgserve.store.tables import facts

if TYPE_CHECKING:
    from kgserve.store.database import Database

_SELECT_VALUE = select(facts.c.value).where(facts.c.name == bindparam("name"))


def read_metadata(database: "Database", name: str) -> Any:
    """Return the value of the key `name`, or None."""
    with database.connect() as connection:
        return find_metadata(connection, name)


def find_metadata(connection: Connection, name: str) -> Any:
    return orjson.loads(connection.scalar(_SELECT_VALUE, {"name": name}) or "null")


def write_metadata(connection: Connection, name: str, value: Any) -> None:
    connection.execute(delete(facts).where(facts.c.name == name))
    connection.execute(insert(facts), {"name": name, "value": to_json(value)})
