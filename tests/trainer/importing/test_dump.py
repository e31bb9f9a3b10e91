"""`trainer export --data` and the import of its directory."""

import json

import polars as pl
import pytest
from sqlalchemy import insert, select

from kgserve.store import keys, tables
from kgserve.store.database import open_database
from kgserve.store.erasure import erase_user
from kgserve.store.events import write_events
from kgserve.store.items import delete_item, put_items
from kgserve.store.records import Event
from kgserve.store.settings import load_settings
from kgserve.store.users import merge_user
from kgserve.trainer.importing.dump import MARKER, write_dump
from tests.trainer.importing.harness import ImportHarness

EVENTS = (
    "user,item,time\nann,a,2024-01-01\nerased,a,2024-01-02\nvisitor,b,2024-01-03\nann,deleted,2024-01-04\n"
)
ITEMS = "sku,price,entity,status\na,5,A,active\nb,7.5,,draft\ndeleted,1,,\n"


def add_rows(harness):
    """Store rows that need no erasure or merge, with values that a text format would alter."""
    harness.run_import(EVENTS, ITEMS + "delisted,2,,\n", "A,by,007\n")
    harness.run_import("user,item\nann,a\nann,a\n", ITEMS, sync=True)
    fields = {"title": "=1+1\n", "attributes": {"tag": ["a|b", " "]}, "group": "g", "hidden": True}
    events = [
        Event(" 1e5 ", "a", "rating", 4.5, 1700000000.123456, "e1", request_id="r"),
        Event(None, "b", "purchase", 2, order_id="o"),
    ]
    with open_database(harness.settings) as database:
        put_items(
            database, [(" c", fields | {"properties": {"new": True, "n": 1, "code": "1", "in": ["UK"]}})]
        )
        write_events(database, harness.settings, [events])
        delete_item(database, "deleted")


def erase_and_merge(harness):
    with open_database(harness.settings) as database:
        erase_user(database, "erased")
        merge_user(database, "ann", "visitor")


def export_data(harness):
    (output_directory := harness.directory / "export").mkdir()
    with open_database(harness.settings) as database:
        write_dump(database, output_directory)
    return output_directory


def read_tables(harness):
    with open_database(harness.settings) as database, database.read() as connection:
        return {
            name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in tables.metadata.tables.items()
        }


@pytest.fixture
def other_harness(tmp_path):
    """A second SQLite database."""
    return ImportHarness(load_settings(home=tmp_path / "other", database_url=None), tmp_path)


@pytest.mark.parametrize("direction", ["from", "to"])
def test_restore_reproduces_every_table(database_harness, other_harness, direction):
    source, target = (database_harness, other_harness)[:: 1 if direction == "from" else -1]
    add_rows(source)
    erase_and_merge(source)
    with open_database(source.settings) as database:
        keys.create_key(database, "read", "shop")
    directory = export_data(source)

    counts = target.run_import(directory=directory).counts

    assert read_tables(target) == read_tables(source)
    assert (counts.events_stored, counts.users, counts.guests, counts.items) == (7, 2, 1, 4)
    counts = target.run_import(directory=directory).counts
    assert (counts.events_stored, counts.changed_items, counts.triples_stored) == (0, 0, 0)


def test_erasures_deletions_merges_and_hidden_reasons_hold_after_restore(database_harness, other_harness):
    add_rows(other_harness)
    erase_and_merge(other_harness)
    database_harness.run_import(directory=export_data(other_harness))

    counts = database_harness.run_import(EVENTS, "sku,status\nb,active\ndelisted,active\n").counts

    assert (counts.events_stored, counts.events_erased) == (0, 1)
    available = {item_id: item.available for item_id, item in database_harness.read_items().items()}
    assert available == {"a": True, "b": True, "delisted": True, " c": False}


def test_restore_keeps_existing_api_key_and_skips_versions_without_files(harness, other_harness):
    add_rows(harness)
    with open_database(harness.settings) as database, database.transaction() as connection:
        for name in ("present", "missing"):
            connection.execute(
                insert(tables.versions).values(name=name, created_at=1, manifest={}, verdict={})
            )
            experiment = {"name": name, "arms": [{"version": name}], "sources": [], "started_at": 1}
            connection.execute(insert(tables.experiments).values(experiment))
    with open_database(other_harness.settings) as database:
        key = keys.create_key(database, "admin", "first")
    (version_directory := other_harness.settings.home / "models" / "present").mkdir(parents=True)
    (version_directory / "manifest.json").write_text("{}")

    report = other_harness.run_import(directory=export_data(harness))

    rows = read_tables(other_harness)
    assert [row.key_id for row in rows["api_keys"]] == [key.key_id]
    assert [row.name for row in rows["versions"]] == ["present"]
    assert [row.name for row in rows["experiments"] if row.stopped_at is None] == ["present"]
    assert "1 model versions are not restored" in str(report)


def test_export_omits_staged_rows(harness, other_harness):
    harness.run_import("user,item\nann,a\n")
    with open_database(harness.settings) as database, database.write() as writer:
        writer.state.pending_import = writer.revision
        staged_user = {"key": 9, "user_id": "staged", "revision": 1, "since": 2**40}
        writer.connection.execute(insert(tables.users).values(staged_user))
        writer.connection.execute(
            insert(tables.events).values(sequence=2**40, user_key=9, item_key=1, type=1)
        )
    other_harness.run_import(directory=export_data(harness))
    rows = read_tables(other_harness)
    assert (len(rows["users"]), len(rows["events"]), rows["state"][0].pending_import) == (1, 1, 0)


@pytest.mark.parametrize("fault", ["dry run", "missing part", "truncated part"])
def test_dry_run_or_damaged_export_changes_nothing(database_harness, other_harness, fault):
    add_rows(other_harness)
    directory = export_data(other_harness)
    part = directory / "triples" / "000000.parquet"
    empty_tables = read_tables(database_harness)
    if fault == "dry run":
        assert database_harness.run_import(directory=directory, dry_run=True).counts.triples_stored == 1
    elif fault == "missing part":
        part.unlink()
        assert "declares 1, read 0" in database_harness.expect_error(directory=directory)
    else:
        part.write_bytes(part.read_bytes()[:-20])
        assert "is damaged" in database_harness.expect_error(directory=directory)
    assert read_tables(database_harness) == empty_tables


def test_import_into_populated_database_adds_rows_by_id(database_harness, other_harness):
    add_rows(other_harness)
    database_harness.run_import("user,item,time\nzoe,z,2024-02-01\nann,a,2024-01-01\n")

    database_harness.run_import(directory=export_data(other_harness))

    events, items, triples = database_harness.read_state()
    assert items.pop("z").available
    assert ([event for event in events if event[0] != "zoe"], items, triples) == other_harness.read_state()
    database_harness.run_import(EVENTS, "sku,price\nz,100\n")
    assert "deleted" not in database_harness.read_items()
    assert database_harness.read_items()["z"].attributes == items["b"].attributes


def test_populated_database_refuses_export_with_unknown_erasures_or_merges(harness, other_harness):
    add_rows(other_harness)
    erase_and_merge(other_harness)
    harness.run_import(EVENTS)
    assert "erasures and 1 user merges" in harness.expect_error(directory=export_data(other_harness))


def test_format_1_export_imports_with_its_bands_and_drafts(database_harness):
    item = {
        "title": None,
        "attributes": {},
        "properties": {},
        "entity": None,
        "group": None,
        "repeatable": False,
    }
    lines = [{"item_id": item_id, **item, "hidden": True} for item_id in ("draft", "withdrawn")]
    facts = {"item_columns": {"takes": {}, "edges": {"price": [10.0]}, "unlisted": ["draft"]}}
    files = {
        "items.jsonl": "".join(json.dumps(line) + "\n" for line in lines),
        MARKER: json.dumps({"events": 1, "items": 2, "triples": 0, "facts": facts}),
    }
    directory = database_harness.directory / "set"
    (directory / "events").mkdir(parents=True)
    event = {"user_id": "ann", "item_id": "draft", "type": "like", "value": 4.0, "time": 1700000000.5}
    pl.DataFrame([event | {"event_id": "e", "order_id": "o", "request_id": "r"}]).write_parquet(
        directory / "events" / "000000.parquet"
    )

    database_harness.run_import(directory=files)

    assert database_harness.read_events(*event) == [tuple(event.values())]
    assert not any(item.available for item in database_harness.read_items().values())
    database_harness.run_import(items="sku,price,status\ndraft,12,active\nwithdrawn,,active\n")
    draft, withdrawn = database_harness.read_items().values()
    assert (draft.available, withdrawn.available) == (True, False)
    assert draft.attributes == {"price_band": ["price 10 and over"]}
