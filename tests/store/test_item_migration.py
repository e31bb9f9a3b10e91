import json

from alembic import command, config

from kgserve.store.bulk import export
from kgserve.store.database import Database, build_database_url, open_database
from kgserve.store.events import write_events
from kgserve.store.metadata import read_metadata
from kgserve.store.records import Event
from kgserve.store.sql import insert_rows
from kgserve.store.tables import facts, items

BRAND = '{"brand":["Alder"]}'
# item_id, title, attributes, group, hidden, delisted
RELEASE_ITEMS = [
    ("tee", None, BRAND, "tee", True, False),
    ("tee-s", None, "{}", "tee", True, False),
    ("withdrawn", None, BRAND, None, True, False),
    ("old", None, BRAND, None, False, True),
    ("titled", "Mug", "{}", None, False, False),
    ("typo", None, "{}", None, False, False),
    *((f"p{index}", None, BRAND, None, False, False) for index in range(10)),
]


def create_release_database(settings):
    settings.home.mkdir(parents=True, exist_ok=True)
    (settings.home / "kgserve.db").touch()
    with Database(build_database_url(settings)) as database, database.transaction() as connection:
        options = config.Config(attributes={"connection": connection})
        options.set_main_option("script_location", "kgserve:migrations")
        command.upgrade(options, "0001")
        columns = (
            "key",
            "revision",
            "links_revision",
            "item_id",
            "title",
            "attributes",
            "group",
            "hidden",
            "delisted",
        )
        insert_rows(
            connection, items, columns, ((key, 1, 1, *row) for key, row in enumerate(RELEASE_ITEMS, 1))
        )
        item_columns = json.dumps(
            {"takes": {"brand": "attribute"}, "edges": {}, "unlisted": ["tee", "tee-s"]}
        )
        insert_rows(connection, facts, ("name", "value"), [("item_columns", item_columns)])


def read_hidden_reasons(database):
    with database.read() as connection:
        return {
            item.item_id: item.hidden_reasons for item in export.read_items(connection) if not item.available
        }


def test_migration_separates_hidden_reasons_and_keeps_availability(settings):
    create_release_database(settings)
    expected_reasons = {
        "tee": ["unpublished"],
        "tee-s": ["parent_unpublished"],
        "withdrawn": ["hidden"],
        "old": ["delisted"],
    }
    with open_database(settings, migrate=True) as database:
        assert read_hidden_reasons(database) == expected_reasons
        assert read_metadata(database, "item_columns") == {"takes": {"brand": "attribute"}, "edges": {}}

        write_events(database, settings, [[Event("ann", "new typo")]])
        event_only = {"typo": ["uncatalogued"], "new typo": ["uncatalogued"]}
        assert read_hidden_reasons(database) == expected_reasons | event_only
