import pytest

from tests.trainer.importing.harness import ImportHarness


@pytest.fixture
def harness(sqlite_settings, tmp_path):
    return ImportHarness(sqlite_settings, tmp_path)


@pytest.fixture
def database_harness(settings, tmp_path):
    """An ImportHarness on SQLite and on PostgreSQL."""
    return ImportHarness(settings, tmp_path)
