"""The settings that give stored events their meaning. The database holds the one copy that all processes use.

A server or a training that starts with an explicit value stores it. Every other process reads it from there.
"""

from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, exists, select

from kgserve.store.errors import UserError
from kgserve.store.metadata import find_metadata, write_metadata
from kgserve.store.settings import DEFAULT_WEIGHTS, WEIGHTLESS_TYPES, Settings
from kgserve.store.tables import event_types, events

if TYPE_CHECKING:
    from kgserve.store.database import Database

EVENT_SETTING_NAMES = ("event_weights", "seen_types", "rating_threshold")
METADATA_KEY = "event_settings"

EventSettings = dict[str, Any]


def get_event_settings(settings: Settings) -> EventSettings:
    return {name: getattr(settings, name) for name in EVENT_SETTING_NAMES}


def set_event_settings(settings: Settings, values: EventSettings) -> None:
    """Change `settings` in place, without marking the values as explicitly configured."""
    vars(settings).update(values)


def read_event_settings(connection: Connection) -> EventSettings:
    """Return the stored values, or {} if no server or training has started yet."""
    return find_metadata(connection, METADATA_KEY) or {}


def merge_event_settings(settings: Settings, stored: EventSettings) -> EventSettings:
    """Return the `stored` values, overridden by those that `settings` configures explicitly."""
    merged = get_event_settings(settings) | {
        name: value for name, value in stored.items() if name not in settings.model_fields_set
    }
    # A custom type keeps its stored weight until one is configured for it, because its events still exist.
    custom_weights = {
        name: weight
        for name, weight in stored.get("event_weights", {}).items()
        if name not in DEFAULT_WEIGHTS and name not in merged["event_weights"]
    }
    return merged | {"event_weights": merged["event_weights"] | custom_weights}


def load_event_settings(connection: Connection, settings: Settings) -> None:
    """Give `settings` the stored value of each event setting that it does not configure explicitly."""
    set_event_settings(settings, merge_event_settings(settings, read_event_settings(connection)))


def store_event_settings(database: "Database", settings: Settings, *, replace: bool = False) -> list[str]:
    """Make the event settings of `settings` those of all processes, and describe each stored value replaced.

    A setting that is not configured keeps its stored value, unless `replace` is true.
    """
    with database.write() as writer:
        stored = read_event_settings(writer.connection)
        values = merge_event_settings(settings, {} if replace else stored)
        _write_event_settings(writer.connection, values)
        if differences := describe_differences(stored, values):
            writer.mark_changed()
    set_event_settings(settings, values)
    return differences


def describe_differences(stored: EventSettings, values: EventSettings) -> list[str]:
    """Return one line for each of `values` that differs from its stored value."""
    return [
        f"{name}: {stored[name]} in the database, {values[name]} in this process"
        for name in stored
        if values[name] != stored[name]
    ]


def _write_event_settings(connection: Connection, values: EventSettings) -> None:
    """Store `values`. Raises UserError if stored events have a type that `event_weights` lacks."""
    known_types = [*values["event_weights"], *WEIGHTLESS_TYPES]
    unknown_types = select(event_types.c.key, event_types.c.name).where(
        event_types.c.name.not_in(known_types)
    )
    for key, name in connection.execute(unknown_types).all():
        if connection.scalar(select(exists().where(events.c.type == key))):
            raise UserError(
                f"The database has events of type {name!r}, which the setting event_weights lacks. "
                f"Add {name} to event_weights; a weight of 0 ignores its events."
            )
    write_metadata(connection, METADATA_KEY, values)
