"""The events of release 0.1.0, migrated on each database."""

import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command, config
from sqlalchemy import MetaData, create_engine, select

from kgserve.store.bulk import export
from kgserve.store.database import Database, open_database
from kgserve.store.database_url import build_database_url
from kgserve.store.events import write_events
from kgserve.store.records import Event
from kgserve.store.users import read_interactions
from tests.trainer.importing.harness import ImportHarness

YEAR_2099 = 4_070_908_800_000_000
# What 0.1.0 stored for user u1: a dislike dated 2099, and an undated rating of 5 as a like and again, after
# a mistyped rating had raised the threshold, as a dislike.
FAULTY_ROWS = f"""
INSERT OR IGNORE INTO event_types VALUES (101, 'like'), (102, 'dislike');
INSERT INTO facts VALUES ('rating_scale', '[0,100]'), ('rating_threshold', '60.0');
WITH new (number, item_id, time, type, value) AS (
    VALUES (1, 'i1', {YEAR_2099}, 'dislike', NULL), (2, 'i2', NULL, 'like', 5), (3, 'i2', NULL, 'dislike', 5)
)
INSERT INTO events (sequence, user_key, item_key, time, type, value)
SELECT state.sequence + number, users.key, items.key, time, event_types.key, value
FROM new JOIN items USING (item_id) JOIN event_types ON name = type, users, state WHERE user_id = 'u1';
UPDATE state SET sequence = sequence + 3, events = events + 3;
"""


@pytest.fixture
def release_database(settings, tmp_path):
    """The archived database's rows, copied into schema 0001 of the back end and then migrated."""
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extract("home/kgserve.db", tmp_path / "archive", filter="data")
    source_path = tmp_path / "archive/home/kgserve.db"
    with closing(sqlite3.connect(source_path)) as connection:
        connection.executescript(FAULTY_ROWS)
    settings.home.mkdir()
    (settings.home / "kgserve.db").touch()
    source_engine = create_engine(f"sqlite:///{source_path}")
    with Database(build_database_url(settings)) as database, database.transaction() as target:
        options = config.Config(attributes={"connection": target})
        options.set_main_option("script_location", "kgserve:migrations")
        command.upgrade(options, "0001")
        (metadata := MetaData()).reflect(target)
        with source_engine.connect() as source:
            for table in metadata.sorted_tables:
                if rows := source.execute(select(table)).mappings().all():
                    target.execute(table.delete())
                    target.execute(table.insert(), rows)
            event_count = source.exec_driver_sql("SELECT count(*) FROM events").scalar()
    source_engine.dispose()
    with open_database(settings, migrate=True) as database:
        yield database, event_count


def read_opinions(database, item_id):
    events = read_interactions(database, "u1", 1000).events
    return [event.type for event in events if event.item_id == item_id and event.type.endswith("like")]


def test_every_stored_event_opens_and_is_recognised_as_a_duplicate(release_database, settings, tmp_path):
    database, event_count = release_database
    harness = ImportHarness(settings, tmp_path)
    with database.read() as connection:
        [frame] = export.read_events(connection)
    assert frame.height == event_count
    dated_events = [Event(*row) for row in frame.drop_nulls("time").rows() if row[2] != "dislike"]
    dated_events.append(Event("erased", "i0", timestamp=1_577_836_800))
    assert write_events(database, settings, [dated_events]) == [(0, len(dated_events))]
    frame.filter(frame["type"] != "dislike", frame["type"] != "like").write_csv(tmp_path / "events.csv")
    counts = harness.run_import(tmp_path / "events.csv").counts
    assert counts.events_repeated == counts.events_read > 100


def test_migration_clamps_future_timestamp_so_that_later_like_takes_effect(release_database, settings):
    database, _ = release_database
    write_events(database, settings, [[Event("u1", "i1", "like", timestamp=time.time() + 1)]])
    assert read_opinions(database, "i1") == ["like", "dislike"]


def test_import_with_a_threshold_repairs_ratings_that_were_stored_twice(release_database, settings, tmp_path):
    database, _ = release_database
    ImportHarness(settings, tmp_path).run_import("user,item,rating\nu1,i2,5\n", rating_threshold=3)
    assert read_opinions(database, "i2") == ["like"]
