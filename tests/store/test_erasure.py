import random
import subprocess
import time

import pytest

from kgserve.store import erasure, sqlite_files
from kgserve.store.database import open_database
from kgserve.store.erasure import erase_user
from kgserve.store.errors import ConflictError, UnavailableError
from kgserve.store.events import write_events
from kgserve.store.records import Event
from kgserve.store.stats import read_stats
from kgserve.store.users import merge_user


def find_in_files(directory, texts):
    """Closing a database file here would release this process's SQLite locks, so grep reads the files."""
    command = ["grep", "--recursive", "--text", "--only-matching", "--fixed-strings", "--file=-", directory]
    return subprocess.run(command, input="\n".join(texts), capture_output=True, text=True).stdout.split()


def post_random_orders(database, settings):
    """Post enough orders to split index pages many times. Returns ann's id and order ids."""
    generator = random.Random(0)
    events = [
        Event(
            generator.choice(["ann@example.com", "bob"]),
            "a",
            "purchase",
            order_id=generator.randbytes(8).hex(),
        )
        for _ in range(20_000)
    ]
    write_events(database, settings, [events])
    return ["ann@example.com", *(event.order_id for event in events if event.user_id != "bob")]


def test_erasing_a_merged_visitor_is_refused_and_names_the_account(database, post_events):
    post_events(Event("ann", "a"), Event("visitor", "b"))
    merge_user(database, "ann", "visitor")
    with pytest.raises(ConflictError, match="account 'ann'"):
        erase_user(database, "visitor")
    assert read_stats(database).interactions == 2
    assert erase_user(database, "ann") == 2


def test_event_with_clock_skew_is_rejected_after_erasure(database, post_events):
    event = Event("ann", "a", "dislike", timestamp=time.time() + 600)
    post_events(event)
    erase_user(database, "ann")
    assert post_events(event) == (0, 1)


def test_erased_order_line_is_not_reimported_as_guest_event(database, post_events):
    line = Event("ann", "a", "purchase", timestamp=1000, order_id="o1")
    post_events(line)
    erase_user(database, "ann")
    assert post_events(line._replace(user_id=None)) == (0, 1)
    assert post_events(line._replace(user_id=None, item_id="b"), line._replace(user_id="bob")) == (2, 0)


def test_erasure_leaves_no_id_in_any_sqlite_file_while_the_database_is_open(sqlite_settings):
    with open_database(sqlite_settings) as database, open_database(sqlite_settings):
        personal_ids = post_random_orders(database, sqlite_settings)
        assert find_in_files(sqlite_settings.home, personal_ids[:2])
        erase_user(database, "ann@example.com")
        assert find_in_files(sqlite_settings.home, personal_ids) == []


def test_large_sqlite_file_is_rebuilt_later(sqlite_settings, monkeypatch):
    monkeypatch.setattr(erasure, "MAX_IMMEDIATE_VACUUM_BYTES", -1)
    with open_database(sqlite_settings) as database:
        personal_ids = post_random_orders(database, sqlite_settings)
        erase_user(database, "ann@example.com")
        assert len(find_in_files(sqlite_settings.home, personal_ids)) < len(personal_ids) / 100
        sqlite_files.vacuum_if_requested(database)
        assert find_in_files(sqlite_settings.home, personal_ids) == []


def test_erasure_reports_a_reader_that_keeps_a_copy_and_a_retry_removes_it(sqlite_settings, monkeypatch):
    monkeypatch.setattr(sqlite_files, "CHECKPOINT_TIMEOUT_SECONDS", 0)
    with open_database(sqlite_settings) as database:
        write_events(database, sqlite_settings, [[Event("ann@example.com", "a")]])
        with database.read() as connection:
            connection.exec_driver_sql("SELECT * FROM users").all()
            with pytest.raises(UnavailableError, match="Repeat the request"):
                erase_user(database, "ann@example.com")
        erase_user(database, "ann@example.com")
        assert find_in_files(sqlite_settings.home, ["ann@example.com"]) == []
