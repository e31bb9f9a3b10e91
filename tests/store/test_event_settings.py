"""All processes of one database use the same event weights, whatever their own configuration."""

import json

import pytest
from sqlalchemy import delete

from kgserve.store import tables
from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.store.event_settings import store_event_settings
from kgserve.store.records import Event
from kgserve.store.settings import load_settings
from tests.api.harness import Api, get_item_ids
from tests.deployment import (
    GENRE_COUNT,
    QUICK_MODEL,
    collect_findings,
    generate_genre_events,
    run_json,
    run_program,
    store_events,
)
from tests.servers import wait_until


def configure_process(settings, **values):
    """Return the settings of another process on the same database."""
    return load_settings(home=settings.home, database_url=settings.database_url, **values)


def test_trainer_uses_event_type_that_only_server_configures(sqlite_settings):
    events = [
        {"user_id": event.user_id, "item_id": event.item_id, "type": "wishlist"}
        for event in generate_genre_events("u")
    ]
    with Api(sqlite_settings, event_weights='{"wishlist": 3}') as api:
        api.call("POST", "/interactions", events)
        api.wait_for(run_json(sqlite_settings, "trainer", "train", *QUICK_MODEL)["version"])
        item_ids = get_item_ids(api.call("GET", "/users/u1/recommendations"))
    assert [int(item_id[1:]) % GENRE_COUNT for item_id in item_ids] == [1] * 10


def test_running_server_adopts_weights_that_another_process_stores(database, settings):
    def get_popular_ids():
        return get_item_ids(api.call("GET", "/users/nobody/recommendations"))

    views = [{"user_id": f"u{n}", "item_id": "viewed", "type": "view"} for n in range(3)]
    purchases = [{"user_id": f"u{n}", "item_id": "bought", "type": "purchase"} for n in range(3)]
    with Api(settings) as api:
        api.call("POST", "/interactions", views + purchases)
        wait_until(lambda: get_popular_ids() == ["bought", "viewed"])
        other_settings = configure_process(settings, event_weights={"view": 9})
        assert collect_findings(other_settings)["event settings"].status == "warning"
        [difference] = store_event_settings(database, other_settings)
        assert difference.startswith("event_weights: {'view': 1.0")
        wait_until(lambda: get_popular_ids() == ["viewed", "bought"])
        assert "event settings that another process stored" in api.log()


def test_stored_event_type_without_weight_is_error_that_names_it(database, settings):
    store_events(
        configure_process(settings, event_weights={"wishlist": 3}), [Event("ann", "cup", "wishlist")]
    )
    with database.transaction() as connection:  # as in a database of release 0.1.0
        connection.execute(delete(tables.facts).where(tables.facts.c.name == "event_settings"))
    with pytest.raises(UserError, match="events of type 'wishlist'"):
        store_event_settings(database, configure_process(settings))


def test_stored_values_persist_until_replaced(sqlite_settings):
    def run_command(*flags):
        return json.loads(run_program(sqlite_settings, "kgserve", "event-settings", *flags).stdout)

    with open_database(sqlite_settings) as database:
        store_event_settings(database, configure_process(sqlite_settings, seen_types=["purchase"]))
        assert store_event_settings(database, configure_process(sqlite_settings)) == []
    assert run_command()["seen_types"] == ["purchase"]
    assert run_command("--replace")["seen_types"] is None
