import os
import subprocess
import sys
import tempfile

from kgserve.store.database import open_database
from kgserve.store.erasure import erase_user
from kgserve.store.scratch_directories import create_scratch_directory

KILLED_COMMAND_SCRIPT = """
import os, sys
from pathlib import Path
from kgserve.store.backup_staging import create_staging_directory
from kgserve.store.scratch_directories import create_scratch_directory

database_path, parent = map(Path, sys.argv[1:])
with create_scratch_directory() as scratch, create_staging_directory(database_path, parent) as backup:
    for directory in scratch, backup:
        (directory / "copy").write_text("ann")
    os.kill(os.getpid(), 9)
"""


def test_erasure_deletes_copies_of_killed_commands_only(sqlite_settings, tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    with open_database(sqlite_settings) as database, create_scratch_directory() as active_directory:
        command = [sys.executable, "-c", KILLED_COMMAND_SCRIPT, database.path, directory]
        subprocess.run(command, env=os.environ | {"TMPDIR": str(directory)})
        assert len(list(directory.glob("*/copy"))) == 2
        erase_user(database, "ann")
        assert list(directory.iterdir()) == [active_directory]
    assert list(directory.iterdir()) == []
