import polars as pl

from kgserve.store.bulk.importer import BulkImport
from kgserve.store.database import read_state
from kgserve.store.records import Event
from kgserve.store.users import read_interactions
from kgserve.trainer.importing.dump import write_dump
from tests.trainer.importing.harness import ImportHarness


def read_weights(database):
    return sorted(event.weight for event in read_interactions(database, "ann", 10).events)


def import_weights(database, weights):
    with BulkImport(database) as bulk_import:
        frame = pl.DataFrame({"user_id": "ann", "item_id": "a", "type": "view", "weight": weights})
        bulk_import.add_events(frame)
        counts = bulk_import.finish()
    return counts.events_stored, counts.events_corrected, counts.events_repeated


def test_new_weight_corrects_the_event_and_a_missing_one_does_not(database, post_events):
    event = Event("ann", "a", event_id="playback-1", weight=0.2)
    post_events(event)
    history_revision = read_state(database).history_revision
    assert post_events(event, event._replace(weight=None)) == (0, 2)
    assert post_events(event._replace(weight=0.0)) == (1, 0)
    assert read_weights(database) == [0]
    assert read_state(database).history_revision > history_revision


def test_nightly_table_of_play_counts_updates_the_weights(database):
    assert import_weights(database, [5, 2]) == (2, 0, 0)
    assert import_weights(database, [2, 5]) == (0, 0, 2)
    assert import_weights(database, [2, 7]) == (0, 1, 1)
    assert read_weights(database) == [2, 7]


def test_export_keeps_weights_when_restored_and_when_added(database, post_events, sqlite_settings, tmp_path):
    post_events(Event("ann", "a", weight=3))
    (export_directory := tmp_path / "export").mkdir()
    write_dump(database, export_directory)
    for name in "empty", "populated":
        harness = ImportHarness(sqlite_settings.model_copy(update={"home": tmp_path / name}), tmp_path)
        if name == "populated":
            harness.run_import(items="sku,brand\nb,Acme\n")
        harness.run_import(directory=export_directory)
        assert harness.read_events("user_id", "weight") == [("ann", 3)]
