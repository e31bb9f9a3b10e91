import sqlite3
import traceback
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from kgserve.store.errors import UserError
from kgserve.store.settings import load_settings
from kgserve.trainer.importing.request import parse_request, read_inputs, run_request
from kgserve.trainer.importing.sql import queries
from tests.trainer.importing.harness import ImportHarness

ORDERS_CSV = """\
customer_id,sku,order_no,quantity,created_at
17,007,1,2,2024-10-27T00:30:00Z
17,12345678901234567890,1,1,2024-10-27T01:30:00Z
,007,2,1,2024-11-02T09:00:00.250Z
18,007,3,-1,2024-11-03T10:00:00Z
"""
PRODUCTS_CSV = """\
sku,name,tags,price,repeatable
007,Spy: 100% wool,gear|sale,19.90,true
12345678901234567890,Café,gear,1234,false
"""
POSTGRESQL_TABLES = """
CREATE TABLE orders (
    customer_id bigint, sku text, order_no numeric(10, 2), quantity int, created_at timestamptz);
INSERT INTO orders VALUES (17, '007', 1, 2, '2024-10-27T00:30Z'),
    (17, '12345678901234567890', 1, 1, '2024-10-27T01:30Z'),
    (NULL, '007', 2, 1, '2024-11-02T09:00:00.25Z'), (18, '007', 3, -1, '2024-11-03T10:00Z');
CREATE TABLE products (sku text, name text, tags text[], price numeric(8, 3), repeatable boolean);
INSERT INTO products VALUES ('007', 'Spy: 100% wool', '{gear,sale}', 19.9, true),
    ('12345678901234567890', 'Café', '{gear}', 1234, false);
"""
SQLITE_TABLES = """
CREATE TABLE orders (customer_id, sku, order_no, quantity, created_at);
INSERT INTO orders VALUES (17, '007', 1, 2, '2024-10-27 00:30:00'),
    ('17', '12345678901234567890', 1.0, 1, '2024-10-27 01:30:00'),
    (NULL, '007', 2, 1, '2024-11-02 09:00:00.250'), (18.0, '007', 3, -1, '2024-11-03 10:00:00');
CREATE TABLE products (sku, name, tags, price, repeatable);
INSERT INTO products VALUES ('007', 'Spy: 100% wool', 'gear|sale', 19.9, 1),
    ('12345678901234567890', 'Café', 'gear', 1234, 0);
"""
QUERIES = {
    "interactions_query": "-- all lines\nSELECT * FROM orders WHERE sku NOT LIKE '%:x%';",
    "items_query": "SELECT * FROM products -- all of them",
}


def import_queries(harness, source_url, **arguments):
    request = parse_request({"source_url": source_url, **arguments})
    return run_request(harness.settings, request, read_inputs(request, Path()))


@pytest.fixture(params=["sqlite", "postgresql"])
def source_url(request, tmp_path):
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "shop #1.db")) as connection:
            connection.executescript(SQLITE_TABLES)
        return f"sqlite:///{tmp_path}/shop #1.db"
    url = request.getfixturevalue("postgres_url")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(POSTGRESQL_TABLES)
        # The first two orders have the same local time, on both sides of the clock change.
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET timezone = 'Europe/Berlin'")
    return url


@pytest.fixture
def expected_state(tmp_path):
    file_harness = ImportHarness(load_settings(home=tmp_path / "files"), tmp_path)
    file_harness.run_import(ORDERS_CSV, PRODUCTS_CSV)
    assert len(file_harness.read_events()) == 4
    return file_harness.read_state()


def test_queries_give_the_same_store_as_files(harness, source_url, expected_state, monkeypatch):
    monkeypatch.setattr(queries, "FETCH_ROWS", 3)
    import_queries(harness, source_url, **QUERIES)
    assert harness.read_state() == expected_state


def test_postgresql_json_and_uuid_columns(harness, postgres_url):
    query = """SELECT '0190a3c2-0000-7000-8000-000000000001'::uuid AS id,
        '{"brand": "Elm", "size": [7, 8]}'::jsonb AS attributes"""
    import_queries(harness, postgres_url, items_query=query)
    assert harness.read_items()["0190a3c2-0000-7000-8000-000000000001"].attributes == {
        "brand": ["Elm"],
        "size": ["7", "8"],
    }


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM orders RETURNING *",
        "WITH removed AS (DELETE FROM orders RETURNING *) SELECT * FROM removed",
        "WITH unused AS (SELECT 1) DELETE FROM orders RETURNING *",
        "SELECT * FROM orders; COMMIT; DELETE FROM orders; COMMIT",
    ],
)
def test_statement_that_writes_is_refused(harness, source_url, query):
    with pytest.raises(UserError):
        import_queries(harness, source_url, interactions_query=query)
    assert import_queries(harness, source_url, **QUERIES).counts.events_read == 4


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT * FROM orders WHERE 1 = 0", "returned no rows"),
        ("SELECT * FROM absent", "absent"),
        ("SELECT sku, sku FROM orders", "two columns named 'sku'"),
        ("SELECT 1 AS user_id, sku, 'soon' AS timestamp FROM orders", "row 1, column timestamp: 'soon'"),
    ],
)
def test_invalid_query_names_the_cause(harness, source_url, query, message):
    with pytest.raises(UserError, match=message):
        import_queries(harness, source_url, interactions_query=query)


def test_missing_sqlite_file_is_not_created(harness, tmp_path):
    with pytest.raises(UserError, match=r"absent\.db"):
        import_queries(harness, f"sqlite:///{tmp_path}/absent.db", **QUERIES)
    assert not (tmp_path / "absent.db").exists()


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("postgresql://absent:{secret}@{address}/x", "absent"),
        ("postgresql://absent@{address}/x?password={secret}", "absent"),
        ("postgresql://absent:${{SOURCE_PASSWORD}}@{address}/x", "absent"),
        ("postgresql://absent:a@{secret}@{address}/x", "%40"),
        ("postgresql://absent:{secret}/x", "must look like"),
        ("postgresql+pg8000://absent:{secret}@{address}/x", "pip install pg8000"),
        ("snowflake://absent:{secret}@{address}/x", "snowflake-sqlalchemy"),
    ],
)
def test_connection_error_names_the_cause_and_no_password(
    harness, postgres_server, monkeypatch, template, message
):
    monkeypatch.setenv("SOURCE_PASSWORD", "p@/hunter2")
    url = template.format(secret="hunter2", address=f"127.0.0.1:{postgres_server.port}")
    with pytest.raises(UserError, match=message) as raised:
        import_queries(harness, url, **QUERIES)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
