import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
import typer
from typer.testing import CliRunner

from kgserve.store.database import open_database, read_state
from kgserve.store.errors import UserError
from kgserve.store.settings import load_settings
from kgserve.trainer.cli import build_app
from kgserve.trainer.importing.request import list_argument_names
from kgserve.trainer.importing.saved_sources import import_saved_source

SQL_SOURCE = """
source_url = "sqlite:///shop.db"
interactions_query = "SELECT * FROM log"
cursor_column = "id"
cursor_overlap_rows = 2
items_query = "SELECT * FROM products"
sync = true
"""


def save_source(harness, table):
    harness.settings.home.mkdir(exist_ok=True)
    (harness.settings.home / "kgserve.toml").write_text(f"[sources.shop]\n{table}")
    harness.settings = load_settings(home=harness.settings.home)


def import_source(harness, **options):
    """Return the numbers of events read and stored."""
    counts = import_saved_source(harness.settings, "shop", **options).counts
    return counts.events_read, counts.events_stored


def execute_sql(harness, script):
    with closing(sqlite3.connect(harness.settings.home / "shop.db")) as connection:
        connection.executescript(script)


def insert_events(harness, *ids):
    rows = ", ".join(f"({each}, 'u{each}', 'cup', {1_700_000_000 + each})" for each in ids)
    execute_sql(harness, f"INSERT INTO log VALUES {rows}")


@pytest.fixture
def shop(harness):
    save_source(harness, SQL_SOURCE)
    execute_sql(
        harness,
        "CREATE TABLE log (id, user_id, sku, timestamp); CREATE TABLE products (sku, brand);"
        "INSERT INTO products VALUES ('cup', 'Elm'), ('jar', 'Oak')",
    )
    insert_events(harness, 1, 2, 3, 4, 6)
    assert import_source(harness) == (5, 5)
    return harness


def test_cursor_reads_new_rows_and_those_committed_late(shop):
    insert_events(shop, 5, 7)
    assert import_source(shop) == (4, 2)
    assert import_source(shop) == (2, 0)
    assert import_source(shop, full_refresh=True) == (7, 0)


def test_import_without_changes_keeps_the_data_revision(shop):
    with open_database(shop.settings) as database:
        revision = read_state(database).revision
        import_source(shop)
        assert read_state(database).revision == revision


def test_dry_run_and_failure_keep_the_watermark_and_hide_nothing(shop):
    insert_events(shop, 7, 8, 9, 10)
    import_source(shop, overrides={"dry_run": True})
    execute_sql(shop, "DELETE FROM products")
    with pytest.raises(UserError, match="items query returned no rows"):
        import_source(shop)
    assert shop.read_available_ids() == {"cup", "jar"}
    execute_sql(shop, "INSERT INTO products VALUES ('cup', 'Elm')")
    assert import_source(shop) == (6, 4)
    assert shop.read_available_ids() == {"cup"}


def test_emptied_table_loses_nothing_and_may_restart_its_ids(shop):
    execute_sql(shop, "DELETE FROM log")
    assert import_source(shop) == (0, 0)
    insert_events(shop, 0)
    assert import_source(shop) == (1, 1)
    assert len(shop.read_events()) == 6


def test_changed_query_reads_all_rows(shop):
    save_source(shop, SQL_SOURCE.replace("FROM log", "FROM log WHERE id > 1"))
    assert import_source(shop) == (4, 0)


def test_events_without_time_or_id_are_always_read_whole(shop):
    save_source(shop, SQL_SOURCE.replace("* FROM log", "id, 'ann' AS user_id, sku FROM log"))
    assert import_source(shop) == (5, 5)
    insert_events(shop, 7)
    assert import_source(shop) == (6, 1)


def test_timestamp_cursor_on_postgresql_and_password_is_stored_nowhere(harness, postgres_url):
    url = postgres_url.replace("@", ":hunter2@")
    save_source(
        harness,
        f"url = '{url}'\ninteractions-query = 'SELECT * FROM log'\n"
        "cursor_column = 'Added'\ncursor_overlap_rows = 1",
    )
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(
            'CREATE TABLE log (user_id int, sku text, event_id int, "Added" timestamptz DEFAULT now())'
        )
        for number, expected_read_count in enumerate([1, 2, 2]):
            connection.execute("INSERT INTO log VALUES (1, 'cup', %s)", [number + 1])
            report = import_saved_source(harness.settings, "shop")
            assert (report.counts.events_read, report.counts.events_stored) == (expected_read_count, 1)
    assert "hunter2" not in f"{report} {report.as_json()} {harness.settings!r}"
    stored_files = list(harness.settings.home.glob("kgserve.db*"))
    assert stored_files
    assert not any(b"hunter2" in path.read_bytes() for path in stored_files)


def test_only_new_or_changed_event_files_are_read(harness):
    save_source(harness, "interactions = 'day-*.csv'\nitems = 'products.csv'\ncolumn = { user_id = 'who' }")
    home, header = harness.settings.home, "who,product_id,date\n"
    (home / "products.csv").write_text("sku,product_id\nCUP,p1\n")
    (home / "day-1.csv").write_text(header + "ann,p1,2024-01-01\n")
    assert import_source(harness) == (1, 1)
    assert import_source(harness) == (0, 0)
    assert list(harness.read_items()) == ["p1"]
    (home / "day-2.csv").write_text(header + "bo,p1,2024-01-02\n")
    (home / "day-3.csv").write_text(header)
    (home / "day-4.csv").write_text("")
    assert import_source(harness) == (1, 1)
    (home / "day-1.csv").write_text(header + "ann,p1,2024-01-01\ncy,p1,2024-01-01\n")
    assert import_source(harness) == (2, 1)


def test_command_line_flag_overrides_the_saved_value(harness):
    save_source(harness, "interactions = 'log.csv'\ntype = 'click'\nskip_bad_rows = true")
    (harness.settings.home / "log.csv").write_text("user,item\nann,cup\n,jar\n")
    arguments = [
        "import",
        "--source",
        "shop",
        "--type",
        "like",
        "--json",
        "--home",
        str(harness.settings.home),
    ]
    result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert json.loads(result.stdout)["files"][0]["types"] == {"like": 1}


def test_every_import_flag_is_a_key_of_a_source():
    parameters = typer.main.get_command(build_app()).commands["import"].params
    flag_names = {parameter.opts[0].lstrip("-").replace("-", "_") for parameter in parameters}
    assert flag_names - set(list_argument_names()) == {"source", "full_refresh", "home", "json"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("itmes = 'a.csv'", "Unknown import option itmes. Did you mean items"),
        ("items = 'a.csv'\ndates = 'dym'", "option dates"),
        ("items_query = 'SELECT 1'", "--source-url"),
        ("items = 'absent-*.csv'", "Cannot read .*absent"),
    ],
)
def test_invalid_source_names_the_cause(harness, table, message):
    save_source(harness, table)
    with pytest.raises(UserError, match=message):
        import_source(harness)
