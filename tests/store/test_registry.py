from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import insert

from kgserve.store import registry, runs, tables
from kgserve.store.database import open_database
from kgserve.store.errors import ConflictError, NotFoundError, UserError
from kgserve.store.model_store import ModelStore


@pytest.fixture
def store(database, settings, tmp_path):
    """A model store with the registered versions a to f."""
    store, version_directory = ModelStore(settings), tmp_path / "version"
    version_directory.mkdir()
    for name in "abcdef":
        (version_directory / "file").write_text(name)
        registry.publish_version(database, store, version_directory, name, {"name": name}, {"reason": "good"})
    return store


def promote(database, *names):
    for name in names:
        registry.promote_version(database, name, expected=registry.find_live_version(database))


def roll_back(database):
    target = registry.get_rollback_target(database)
    registry.promote_version(database, target, expected=registry.find_live_version(database), rollback=True)
    return target


def test_exactly_one_concurrent_promotion_succeeds(database, store):
    def try_promotion(name):
        try:
            registry.promote_version(database, name, expected=None)
        except ConflictError:
            return None
        return name

    with ThreadPoolExecutor(6) as pool:
        assert list(filter(None, pool.map(try_promotion, "abcdef"))) == [registry.find_live_version(database)]
    with pytest.raises(NotFoundError):
        promote(database, "absent")


def test_rollbacks_follow_promotion_history_and_pause_schedule(database, store):
    promote(database, "a", "c", "b")
    assert not registry.is_schedule_paused(registry.list_versions(database))
    assert [roll_back(database), roll_back(database)] == ["c", "a"]
    with pytest.raises(ConflictError, match="No earlier version"):
        roll_back(database)
    assert registry.is_schedule_paused(registry.list_versions(database))
    promote(database, "a")
    assert not registry.is_schedule_paused(registry.list_versions(database))


def test_pruning_keeps_versions_in_use(database, store, settings, monkeypatch):
    (settings.home / "models" / ".staging-killed").mkdir()
    promote(database, "a", "b", "c")
    with database.transaction() as connection:
        experiment = {"name": "trial", "arms": [{"version": "d"}, {}], "sources": [], "started_at": 1}
        connection.execute(insert(tables.experiments), experiment)
    assert registry.prune_versions(database, store, keep=1) == ["e"]
    monkeypatch.setattr(registry, "GRACE_MICROSECONDS", 0)
    assert registry.prune_versions(database, store, keep=0) == ["f", "a"]
    assert sorted(path.name for path in (settings.home / "models").iterdir()) == list("bcd")
    assert [record.name for record in registry.list_versions(database)] == list("dcb")


def test_runs_never_overlap_and_each_records_its_outcome(database, settings):
    with runs.record_training_run(database) as outcome, open_database(settings) as other_database:
        outcome.version, outcome.promoted = "a", True
        with pytest.raises(ConflictError, match="Another training"), runs.record_training_run(other_database):
            pass
    with pytest.raises(UserError), runs.record_training_run(database):
        raise UserError("Too little data.")
    assert [(run.status, run.version, run.message) for run in runs.list_runs(database)] == [
        ("failed", None, "Too little data."),
        ("promoted", "a", None),
    ]
