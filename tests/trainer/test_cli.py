import json
import os
import signal
import subprocess
import sys

import polars as pl
import pytest
from sqlalchemy import func, select

from kgserve.store import tables
from kgserve.store.stats import read_stats
from tests.servers import wait_until

TRAINER = [sys.executable, "-m", "kgserve.trainer"]


def run_trainer(*arguments, directory):
    return subprocess.run([*TRAINER, *arguments], cwd=directory, capture_output=True, text=True, check=False)


def test_help_imports_no_numerical_or_database_library():
    code = "import sys, kgserve.trainer.cli as cli; cli.build_app(); print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "polars", "pydantic", "sqlalchemy", "torch"} & set(module_names)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Give either a DIRECTORY"),
        (["--interactions", "absent.csv"], "Cannot read absent.csv: No such file"),
        (["--interactions", "a.csv", "--timezone", "Mars"], "--timezone Mars is not known"),
        (["--interactions", "a.csv", "--encoding", "hex"], "--encoding hex is not known"),
        (["--interactions", "a.csv", "--column", "who=buyer"], "must be ROLE=NAME"),
    ],
)
def test_invalid_argument_prints_one_line_and_exits_with_1(tmp_path, arguments, cause):
    result = run_trainer("import", *arguments, directory=tmp_path)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert cause in result.stderr


def test_json_is_one_object_on_standard_output(tmp_path):
    (tmp_path / "events.csv").write_text("user,item\n1.0,a\n1.0,b\n")
    report = json.loads(
        run_trainer("import", "--interactions", "events.csv", "--json", directory=tmp_path).stdout
    )
    assert (report["events_stored"], report["users"], report["files"][0]["types"]) == (2, 1, {"view": 2})
    assert "--whole-ids" in report["files"][0]["warnings"][0]


def test_killed_import_stores_nothing_and_can_be_repeated(settings, database, tmp_path):
    row_count = 200_000
    row_index = pl.int_range(row_count)
    pl.select(user=row_index % 1000, item=row_index % 499).write_csv(tmp_path / "events.csv")
    command = [*TRAINER, "import", "--interactions", tmp_path / "events.csv", "--home", settings.home]
    environment = os.environ | {"KGSERVE_DATABASE_URL": settings.database_url or "", "TMPDIR": str(tmp_path)}

    def has_staged_events():
        with database.connect() as connection:
            return connection.scalar(select(func.max(tables.events.c.sequence)))

    with subprocess.Popen(command, env=environment) as process:
        wait_until(has_staged_events)
        with database.transaction() as connection:
            # Holding the writer lock prevents the import from committing before it is killed.
            connection.execute(select(tables.state).with_for_update())
            process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not any(read_stats(database))

    subprocess.run(command, env=environment, check=True)
    assert read_stats(database).interactions == row_count
