"""`kgserve event-settings`."""

import json
from typing import Annotated

import typer

from kgserve.api.commands import HomeOption


def show_event_settings(
    replace: Annotated[
        bool, typer.Option("--replace", help="First store the local configuration, defaults included.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Print the event_weights, seen_types and rating_threshold that all processes share, as JSON."""
    from kgserve.store.database import open_database
    from kgserve.store.event_settings import get_event_settings, read_event_settings, store_event_settings
    from kgserve.store.settings import load_settings

    with open_database(load_settings(home=home), create=False) as database:
        local_settings = load_settings(home=home)  # without the stored values, which open_database adds
        if replace:
            store_event_settings(database, local_settings, replace=True)
        with database.connect() as connection:
            print(json.dumps(read_event_settings(connection) or get_event_settings(local_settings)))
