import os
import stat

import pytest

from kgserve.store.backup import create_backup
from kgserve.store.database import check_writable, open_database
from tests.api.harness import publish_synthetic_version


@pytest.fixture(autouse=True)
def permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_database_models_and_backup_are_private_in_world_readable_home(sqlite_settings, tmp_path):
    home = sqlite_settings.home
    home.mkdir(mode=0o755)
    with open_database(sqlite_settings) as database:
        check_writable(database)
        assert [get_mode(home / f"kgserve.db{suffix}") for suffix in ("", "-wal", "-shm")] == [0o600] * 3
    publish_synthetic_version(sqlite_settings, ["a"], {}, [["a"]])
    create_backup(sqlite_settings, tmp_path / "backup")
    assert (get_mode(home / "models"), get_mode(tmp_path / "backup")) == (0o700, 0o700)


@pytest.mark.parametrize(("initial_mode", "expected_mode"), [(0o644, 0o600), (0o664, 0o660)])
def test_existing_database_stays_accessible_only_to_its_writers(sqlite_settings, initial_mode, expected_mode):
    open_database(sqlite_settings).close()
    database_path = sqlite_settings.home / "kgserve.db"
    database_path.chmod(initial_mode)
    open_database(sqlite_settings).close()
    assert get_mode(database_path) == expected_mode
