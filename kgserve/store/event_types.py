"""The type under which an event is stored, for the API and the importer alike."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from kgserve.store.sql import fetch_rows
from kgserve.store.tables import event_types
from kgserve.store.vocabulary import intern_names

DEFAULT_RATING_THRESHOLD = 3.0

_ALL_CODES = select(event_types.c.name, event_types.c.key)


def resolve_event_type(name: str, value: float | None, rating_threshold: float) -> str:
    """A rating becomes a like or a dislike, and a purchase of a negative quantity becomes a return."""
    if value is None:
        return name
    if name == "rating":
        return "like" if value >= rating_threshold else "dislike"
    return "return" if name == "purchase" and value < 0 else name


def read_type_codes(connection: Connection) -> dict[str, int]:
    return dict(fetch_rows(connection, _ALL_CODES))


def add_type_codes(connection: Connection, names: Collection[str]) -> dict[str, int]:
    """Give a code to each of `names` that has none, and return the codes of all types."""
    codes = read_type_codes(connection)
    return codes | intern_names(connection, event_types, [name for name in names if name not in codes])
