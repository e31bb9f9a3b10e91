"""Mappings between names and integer keys, from 1, for event types, relations and entities."""

from collections.abc import Iterable
from functools import cache

from sqlalchemy import Connection, Executable, Table, func, select

from kgserve.store.sql import fetch_rows, insert_rows, match_any


def read_names(connection: Connection, table: Table) -> list[str]:
    """Return all names, indexed by key. Index 0 is an empty string."""
    return ["", *(name for (name,) in fetch_rows(connection, select(table.c.name).order_by(table.c.key)))]


def find_keys(connection: Connection, table: Table, names: Iterable[str]) -> dict[str, int]:
    """Return the key of each of `names` that exists."""
    return dict(fetch_rows(connection, _select_by_name(table), names=names))


@cache
def _select_by_name(table: Table) -> Executable:
    return select(table.c.name, table.c.key).where(match_any(table.c.name, "names"))


def find_names(connection: Connection, table: Table, keys: Iterable[int]) -> dict[int, str]:
    return dict(fetch_rows(connection, select(table.c.key, table.c.name).where(match_any(table.c.key, keys))))


def find_next_key(connection: Connection, table: Table) -> int:
    """Return the largest key plus 1. It is unique over time only if `table` keeps its rows."""
    return (connection.scalar(select(func.max(table.c.key))) or 0) + 1


def intern_names(connection: Connection, table: Table, names: Iterable[str]) -> dict[str, int]:
    """Return the key of each name, inserting new names. Call it in a write transaction."""
    distinct_names = dict.fromkeys(names)
    keys = find_keys(connection, table, distinct_names) if distinct_names else {}
    if new_names := [name for name in distinct_names if name not in keys]:
        new_keys = {name: key for key, name in enumerate(new_names, find_next_key(connection, table))}
        insert_rows(connection, table, ("name", "key"), new_keys.items())
        keys |= new_keys
    return keys
