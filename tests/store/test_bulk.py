import random
import signal
import subprocess
import sys
import time

import polars as pl
import pytest
from sqlalchemy import func, select

from kgserve.store import tables
from kgserve.store.bulk import export, importer, spill
from kgserve.store.bulk.importer import BulkImport
from kgserve.store.catalogue import read_changes
from kgserve.store.cleanup import clean_up_storage
from kgserve.store.database import open_database, read_state
from kgserve.store.erasure import erase_user
from kgserve.store.errors import ConflictError, UserError
from kgserve.store.events import write_events
from kgserve.store.items import get_item, patch_items
from kgserve.store.metadata import read_metadata
from kgserve.store.records import Event
from kgserve.store.snapshot import read_snapshot
from kgserve.store.stats import read_stats
from kgserve.store.users import merge_user, read_interactions


def run_import(database, events=(), items=(), triples=(), **options):
    with BulkImport(database) as bulk_import:
        for start in range(0, len(events), 100):
            rows = [tuple(event) for event in events[start : start + 100]]
            bulk_import.add_events(pl.DataFrame(rows, schema=spill.EVENT_COLUMNS, orient="row"))
        bulk_import.add_items(items)
        bulk_import.add_triples(
            pl.DataFrame(list(triples), schema=["head", "relation", "tail"], orient="row")
        )
        bulk_import.set_metadata("bands", [1, 2])
        return bulk_import.finish(**options)


def read_events(database):
    with database.read() as connection:
        return [Event(*row) for frame in export.read_events(connection) for row in frame.rows()]


def count_rows(database):
    with database.connect() as connection:
        counted_tables = (tables.events, tables.users, tables.items)
        return [connection.scalar(select(func.count()).select_from(table)) for table in counted_tables]


def generate_events(seed, count):
    generator = random.Random(seed)
    id_factories = [
        lambda: {"event_id": f"e{generator.randrange(80)}"},
        lambda: {"order_id": f"o{generator.randrange(9)}"},
        dict,
    ]
    return [
        Event(
            f"u{generator.randrange(12)}",
            generator.choice(["007", "NA", 'a,"b"\n', "\\N", "\\."]),
            generator.choice(["view", "purchase"]),
            timestamp=1.7e9 + generator.randrange(3) / 1000,
            **generator.choice(id_factories)(),
        )
        for _ in range(count)
    ]


def test_import_and_api_agree_on_duplicates(database, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "PARTITION_ROWS", 70)
    reference = settings.model_copy(update={"home": tmp_path / "posted", "database_url": None})
    with open_database(reference) as posted:
        for seed in (1, 2, 1):
            events = generate_events(seed, 250)
            [write_result] = write_events(posted, reference, [events])
            dry_run_counts, counts = run_import(database, events, dry_run=True), run_import(database, events)
            assert counts == dry_run_counts
            assert (counts.events_stored + counts.events_corrected, counts.events_repeated) == write_result
        assert sorted(read_events(database), key=repr) == sorted(read_events(posted), key=repr)
        assert read_stats(database) == read_stats(posted)


def test_rows_without_id_or_time_match_by_content_and_count(database):
    view, rated = Event("u", "a"), Event("u", "a", value=2)
    assert run_import(database, [view, view, Event("u", "b")]).events_stored == 3
    assert run_import(database, [view, rated, view, view]).events_stored == 2
    assert run_import(database, [view, rated, view, view]).events_stored == 0
    assert [event.item_id for event in read_events(database)] == list("aabaa")


def test_each_guest_order_creates_one_guest(database):
    lines = [Event(None, item, "purchase", order_id=order) for order, item in ("1a", "1b", "2a")]
    counts = run_import(database, lines)
    assert (counts.guests, counts.users, counts.new_users) == (2, 0, 0)
    assert run_import(database, lines).events_repeated == 3
    assert read_stats(database)[:2] == (0, 2)
    assert read_events(database) == lines


def test_reimport_skips_events_of_erased_user(database):
    future_time = time.time() + 3600  # as when local times are read as UTC
    old_events = [Event("ann", "a", timestamp=5), Event("ann", "b"), Event("ann", "c", timestamp=future_time)]
    run_import(database, old_events)
    erase_user(database, "ann")
    assert run_import(database, old_events).events_erased == 3
    assert read_stats(database).users == 0
    assert (
        run_import(database, [*old_events, Event("ann", "d", timestamp=future_time + 1)]).events_stored == 1
    )


def test_writes_during_import_are_stored_exactly_once(database, settings, monkeypatch):
    monkeypatch.setattr(importer, "CHUNK_ROWS", 2)
    posted = [Event("ann", "a", event_id="e"), Event("ann", "b", order_id="o"), Event("cy", "a", timestamp=7)]
    other_events = [Event(user, item, timestamp=1) for user in ("erased", "visitor") for item in "xyz"]

    def write_concurrently(processed_count, total_count):
        if processed_count == 4:
            assert read_stats(database)[:4] == (0, 0, 0, 0)
            assert (read_events(database), read_changes(database, 0).items) == ([], [])
            assert write_events(database, settings, [posted]) == [(3, 0)]
            assert len(read_snapshot(database).events.sequences) == 3
            erase_user(database, "erased")
            merge_user(database, "cy", "visitor")
            with pytest.raises(ConflictError, match="Another import"):
                run_import(database)

    counts = run_import(database, posted + other_events, on_progress=write_concurrently)
    assert (counts.events_stored, counts.events_repeated, counts.events_erased) == (3, 3, 3)
    assert read_stats(database).interactions == len(read_events(database)) == count_rows(database)[0] == 6
    assert sorted(event.item_id for event in read_interactions(database, "cy", 9).events) == list("axyz")
    assert read_stats(database).users == 2


KILLED_IMPORT_SCRIPT = """
import os, sys, polars as pl
from kgserve.store.bulk.importer import BulkImport
from kgserve.store.database import open_database
from kgserve.store.settings import load_settings

database = open_database(load_settings(home=sys.argv[1], database_url=sys.argv[2] or None))
with BulkImport(database) as bulk_import:
    bulk_import.add_events(pl.DataFrame({"user_id": ["ann", "new"], "item_id": ["b", "c"], "type": "view"}))
    bulk_import.finish(on_progress=lambda processed_count, total_count: os.kill(os.getpid(), 9))
"""


def test_staged_rows_of_killed_import_are_invisible_and_are_deleted_by_cleanup(
    database, settings, tmp_path, monkeypatch
):
    run_import(database, [Event("ann", "a")])
    before = read_stats(database), read_events(database), read_changes(database, 0).items
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    process = subprocess.run(
        [sys.executable, "-c", KILLED_IMPORT_SCRIPT, settings.home, settings.database_url or ""]
    )
    assert process.returncode == -signal.SIGKILL
    assert count_rows(database) == [3, 2, 3]
    assert (read_stats(database), read_events(database), read_changes(database, 0).items) == before
    clean_up_storage(database)
    assert count_rows(database) == [1, 1, 1]
    assert run_import(database, [Event("ann", "b")]).events_stored == 1
    assert count_rows(database) == [2, 1, 2]


def test_items_file_changes_only_its_fields(database):
    run_import(database, items=[("a", {"title": "A", "attributes": {"genre": ["x"], "shop": ["s"]}})])
    patch_items(database, [("a", {"hidden": True})])
    item_changes = [("a", {"attributes": {"genre": ["y"]}})]
    assert run_import(database, items=item_changes).changed_items == 1
    item = get_item(database, "a")
    assert (item.title, item.attributes, item.hidden) == ("A", {"genre": ["y"], "shop": ["s"]}, True)
    before = read_state(database)
    assert run_import(database, items=item_changes).changed_items == 0
    assert read_state(database) == before


def test_sync_delists_missing_items_and_rejects_mass_removal(database):
    item_changes = [(name, {}) for name in "abcd"]
    run_import(database, items=item_changes)
    assert run_import(database, items=item_changes[1:], sync=True).delisted_items == 1
    assert not get_item(database, "a").available
    run_import(database, items=item_changes, sync=True)
    assert get_item(database, "a").available
    with pytest.raises(UserError, match="would hide 4 of 5"):
        run_import(database, [Event("u", "e")], items=item_changes[:1], sync=True)
    assert count_rows(database) == [0, 0, 4]
    assert (
        run_import(database, items=item_changes[:1], sync=True, allow_mass_removal=True).delisted_items == 3
    )


def test_dry_run_reports_graph_coverage_and_stores_nothing(database):
    items = [("a", {"entity": "A"}), ("b", {"entity": "A"}), ("c", {"entity": "absent"}), ("d", {})]
    files = {"events": [Event("u", "e")], "items": items, "triples": [("A", "by", "Ada")] * 2}
    counts = run_import(database, **files, dry_run=True)
    assert (any(read_stats(database)), read_metadata(database, "bands")) == (False, None)
    assert run_import(database, **files) == counts
    assert (counts.items, counts.new_items, counts.linked_items) == (5, 5, 2)
    assert (counts.absent_entities, counts.shared_entities) == (1, 1)
    assert (counts.triples_read, counts.triples_stored, read_metadata(database, "bands")) == (2, 1, [1, 2])
