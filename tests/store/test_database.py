import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, select

from kgserve import migrations
from kgserve.store import keys, schema, tables
from kgserve.store.database import open_database
from kgserve.store.errors import NotFoundError, UnavailableError, UserError
from kgserve.store.settings import load_settings
from tests.servers import find_free_port

FIRST_START_SCRIPT = """
import sys
from kgserve.store import database, keys, settings

loaded_settings = settings.load_settings(home=sys.argv[1], database_url=sys.argv[2] or None)
print(bool(keys.create_first_key(database.open_database(loaded_settings))))
"""


def test_migrations_create_declared_tables(database):
    assert ScriptDirectory(migrations.__path__[0]).get_current_head() == schema.HEAD
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        for table in tables.metadata.sorted_tables:
            primary_key = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert primary_key == table.primary_key.columns.keys()


def test_concurrent_first_starts_create_one_schema_and_one_key(settings):
    command = [sys.executable, "-c", FIRST_START_SCRIPT, settings.home, settings.database_url or ""]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert sorted(process.communicate()[0] for process in processes) == ["False\n", "False\n", "True\n"]


def test_database_of_newer_release_is_rejected(database, settings):
    with database.transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer kgserve"):
        open_database(settings, migrate=True)


def test_connection_error_names_server_without_password(tmp_path):
    url = f"postgres://ann:hunter2@127.0.0.1:{find_free_port()}/shop?password=hunter2"
    with pytest.raises(UnavailableError, match=r"ann.*/shop is not available") as raised:
        open_database(load_settings(home=tmp_path, database_url=url))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["mysql://ann@127.0.0.1/shop", "shop", "sqlite://", "postgresql://a:b:c"])
def test_malformed_database_url_is_rejected(url, tmp_path):
    with pytest.raises(UserError, match="must look like"):
        open_database(load_settings(home=tmp_path, database_url=url))


def test_non_database_file_is_rejected_and_unchanged(tmp_path):
    (tmp_path / "kgserve.db").write_text("orders" * 100)
    with pytest.raises(UserError, match="not a database"):
        open_database(load_settings(home=tmp_path))
    assert (tmp_path / "kgserve.db").read_text() == "orders" * 100


def test_only_key_hash_is_stored_and_revocation_is_permanent(database):
    key = keys.create_key(database, "read", "shop")
    with database.connect() as connection:
        assert key.secret[-20:] not in str(connection.execute(select(tables.api_keys)).all())
    keys.revoke_key(database, key.key_id)
    assert [(row.key_id, bool(row.revoked_at)) for row in keys.list_keys(database)] == [(key.key_id, True)]
    assert keys.create_first_key(database) is None
    with pytest.raises(NotFoundError):
        keys.revoke_key(database, "absent")
