"""Runs the commands of docs/backup.md, verbatim."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kgserve.store.backup import create_backup, restore_backup
from kgserve.store.database import open_database
from kgserve.store.errors import ConflictError, UserError
from kgserve.store.records import Event
from kgserve.store.settings import load_settings
from kgserve.store.stats import read_stats
from tests.api.harness import Api, publish_synthetic_version
from tests.deployment import build_environment, collect_findings, populate_store, run_program, store_events

PAGE = (Path(__file__).parents[2] / "docs" / "backup.md").read_text()


def run_documented_commands(heading, settings, working_directory, programs):
    [script] = re.findall(rf"^#+ {heading}\n.*?```sh\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE)
    path = os.pathsep.join([str(Path(sys.executable).parent), *programs, os.environ["PATH"]])
    subprocess.run(
        ["sh", "-ec", script],
        cwd=working_directory,
        env=build_environment(settings) | {"PATH": path},
        check=True,
    )


def test_backup_taken_while_serving_restores_its_snapshot(settings, redis_url, tmp_path, request):
    settings = settings.model_copy(update={"redis_url": redis_url})
    postgres = settings.database_url and request.getfixturevalue("postgres_server")
    kind, programs = ("PostgreSQL", [str(postgres.programs)]) if postgres else ("SQLite", [])
    populate_store(settings, items=200)
    item_ids = [f"i{n}" for n in range(200)]
    version = publish_synthetic_version(settings, item_ids, {}, [item_ids[n::6] for n in range(6)])

    def get_item_ids(api):
        return [item["item_id"] for item in api.call("GET", "/users/u0/recommendations")["items"]]

    with Api(settings) as api:
        stats, (first, second, *_) = api.call("GET", "/stats"), (before := get_item_ids(api))
        run_documented_commands(f"Back up {kind}", settings, tmp_path, programs)
        api.call("POST", "/interactions", {"user_id": "u0", "item_id": first, "type": "dislike"})
        assert first not in get_item_ids(api)

    shutil.rmtree(settings.home / "models")
    if postgres:
        settings = settings.model_copy(update={"database_url": postgres.create_database()})
    run_documented_commands(f"Restore {kind}", settings, tmp_path, programs)
    with Api(settings) as api:
        assert (api.call("GET", "/readyz")["model_version"], api.call("GET", "/stats")) == (version, stats)
        assert get_item_ids(api) == before
        # Redis still holds the list from after the lost event, which must not be served for this one.
        api.call("POST", "/interactions", {"user_id": "u0", "item_id": second, "type": "dislike"})
        assert (first in get_item_ids(api), second in get_item_ids(api)) == (True, False)


def test_backup_rejects_missing_database_and_existing_target(sqlite_settings, tmp_path):
    with pytest.raises(UserError, match="There is no database"):
        create_backup(sqlite_settings, tmp_path / "backup")
    open_database(sqlite_settings).close()
    with pytest.raises(UserError, match="exists"):
        create_backup(sqlite_settings, tmp_path)


def count_events(settings):
    with open_database(settings) as database:
        return read_stats(database).interactions


@pytest.mark.parametrize("method", ["copy", "command"])
def test_restore_uses_backup_when_settings_file_names_database(tmp_path, method):
    home, backup = tmp_path / "home", tmp_path / "backup"
    home.mkdir()
    (home / "kgserve.toml").write_text(f'database_url = "sqlite:///{tmp_path}/shop.db"\ncache_ttl = 7\n')
    settings = load_settings(home=home)
    store_events(settings, [Event("ann", "cup")])
    create_backup(settings, backup)
    store_events(settings, [Event("ann", "mug"), Event("bob", "mug")])
    if method == "copy":
        home.rename(tmp_path / "replaced")
        shutil.copytree(backup, home)
    else:
        assert restore_backup(backup, home, replace=True) == tmp_path / "shop.db"
    settings = load_settings(home=home)
    assert (count_events(settings), settings.cache_ttl) == (1, 7)


def test_restore_protects_existing_or_open_database_and_replaces_damaged_one(sqlite_settings, tmp_path):
    home, backup = sqlite_settings.home, tmp_path / "backup"
    store_events(sqlite_settings, [Event("ann", "cup")])
    create_backup(sqlite_settings, backup)
    store_events(sqlite_settings, [Event("ann", "mug")])
    with pytest.raises(ConflictError, match="--replace"):
        restore_backup(backup, home, replace=False)
    with open_database(sqlite_settings), pytest.raises(ConflictError, match="in use"):
        restore_backup(backup, home, replace=True)
    assert count_events(sqlite_settings) == 2
    (home / "kgserve.db").write_text("damaged" * 1000)
    restore_backup(backup, home, replace=True)
    assert count_events(sqlite_settings) == 1


def test_backup_and_doctor_name_missing_retired_version(sqlite_settings, tmp_path):
    retired, live = (publish_synthetic_version(sqlite_settings, ["a"], {}, [["a"]]) for _ in range(2))
    shutil.rmtree(sqlite_settings.home / "models" / retired)
    assert create_backup(sqlite_settings, tmp_path / "backup") == [retired]
    assert [path.name for path in (tmp_path / "backup" / "models").iterdir()] == [live]
    finding = collect_findings(sqlite_settings)["versions"]
    assert (finding.status, retired in finding.detail) == ("warning", True)


def test_full_backup_target_gives_one_line_that_names_it(sqlite_settings, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    store_events(sqlite_settings, [Event("ann", "cup")])
    target = tmp_path / "backups" / "monday"
    result = run_program(sqlite_settings, "kgserve", "backup", target, preexec_fn=limit_file_size)
    [message] = result.stderr.splitlines()
    assert (result.returncode, str(target) in message, "DATABASE_URL" in message) == (1, True, False)
    assert list(target.parent.iterdir()) == []


KILLED_BACKUP = """
import os
from kgserve.api.cli import main

os.sync = lambda: os.kill(os.getpid(), 9)
main()
"""


def test_next_command_removes_copy_of_killed_backup(sqlite_settings, tmp_path):
    store_events(sqlite_settings, [Event("ann", "cup")])
    command = [sys.executable, "-c", KILLED_BACKUP, "backup", tmp_path / "backups" / "monday"]
    assert subprocess.run(command, env=build_environment(sqlite_settings)).returncode == -signal.SIGKILL
    assert len(list((tmp_path / "backups").rglob("kgserve.db"))) == 1
    open_database(sqlite_settings).close()
    assert list((tmp_path / "backups").iterdir()) == []
