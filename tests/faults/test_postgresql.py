"""Failover, lost locks and pooling, against real PostgreSQL and PgBouncer servers."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from kgserve.store import registry, runs
from kgserve.store.database import check_writable, open_database
from kgserve.store.errors import ConflictError, LockLostError, UnavailableError
from kgserve.store.model_store import ModelStore
from kgserve.store.settings import load_settings
from kgserve.store.sql import get_driver_connection
from tests.api.harness import Api, get_item_ids
from tests.deployment import collect_findings, populate_store
from tests.servers import PgBouncer, Postgres, wait_until


@pytest.fixture
def settings(postgres_url, tmp_path):
    return load_settings(home=tmp_path / "home", database_url=postgres_url)


def set_database_parameter(server, url, assignment):
    server.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET {assignment}")


def test_worker_follows_failover_and_discards_state_of_lost_commits(tmp_path):
    def get_popular_ids():
        response = api.http.get("/users/nobody/recommendations")
        assert response.status_code in (200, 503), response.text
        return get_item_ids(response.json()) if response.status_code == 200 else None

    def post_views(item_id, user_count):
        events = [{"user_id": f"{item_id}{n}", "item_id": item_id} for n in range(user_count)]
        return api.http.post("/interactions", json=events).status_code

    with ExitStack() as stack:
        primary = stack.enter_context(Postgres())
        url = primary.create_database()
        with Api(load_settings(home=tmp_path, database_url=url)) as api:
            api.call("POST", "/items", [{"item_id": name} for name in ("cup", "mug", "jug")])
            post_views("cup", 2)
        standby = stack.enter_context(Postgres(primary=primary))
        url = url.replace(f":{primary.port}/", f":{primary.port},127.0.0.1:{standby.port}/")
        api = stack.enter_context(Api(load_settings(home=tmp_path, database_url=url), cache_ttl=0))
        # The standby never receives these commits.
        api.call("PATCH", "/items/cup", {"hidden": True})
        post_views("jug", 20)
        wait_until(lambda: get_popular_ids() == ["jug", "mug"])

        primary.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        primary.execute("SELECT pg_reload_conf()")
        wait_until(lambda: not api.is_ready())
        assert post_views("jug", 1) == 503

        standby.execute("SELECT pg_promote(wait => false)")
        wait_until(lambda: api.http.patch("/items/mug", json={"title": "Mug"}).status_code == 200)
        assert wait_until(get_popular_ids)[0] == "cup"
        assert post_views("mug", 5) == 200
        wait_until(lambda: get_popular_ids() == ["mug", "cup", "jug"])
        wait_until(api.is_ready)


def test_read_only_server_is_an_outage_for_trainer_and_doctor(settings, postgres_server):
    populate_store(settings, items=200)
    set_database_parameter(postgres_server, settings.database_url, "default_transaction_read_only = on")
    assert collect_findings(settings)["write"].status == "failed"
    with open_database(settings) as database:
        with pytest.raises(UnavailableError, match="read-only"), runs.record_training_run(database):
            pytest.fail("the run started")
        set_database_parameter(postgres_server, settings.database_url, "default_transaction_read_only = off")
        wait_until(lambda: check_writable(database) is None, ignoring=UnavailableError)


def test_keepalives_detect_unreachable_host_within_ten_seconds(database):
    with database.connect() as connection:
        descriptor = get_driver_connection(connection).fileno()
        with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as tcp:
            idle, interval, count = (
                tcp.getsockopt(socket.IPPROTO_TCP, option)
                for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
            )
    assert idle + interval * count <= 10


def test_writes_commit_synchronously_whatever_the_server_default(settings, postgres_server):
    set_database_parameter(postgres_server, settings.database_url, "synchronous_commit = off")
    with open_database(settings) as database, database.write() as writer:
        assert writer.connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


@pytest.mark.parametrize("timeout", ["idle_session_timeout", "idle_in_transaction_session_timeout"])
def test_training_lock_survives_idle_timeout_and_holds_no_snapshot(settings, postgres_server, timeout):
    open_database(settings).close()
    set_database_parameter(postgres_server, settings.database_url, f"{timeout} = '1s'")
    with open_database(settings) as database, runs.record_training_run(database):
        postgres_server.execute("SELECT pg_sleep(1.3)")
        runs.detect_killed_runs(database)
        assert runs.list_runs(database)[0].status == "running"
        lock_holders = (
            "SELECT backend_xmin FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory'"
        )
        assert postgres_server.execute(lock_holders).fetchall() == [(None,)]


def test_run_that_lost_its_lock_publishes_nothing(database, settings, tmp_path):
    def publish_after_losing_lock():
        with runs.record_training_run(database), psycopg.connect(settings.database_url) as administrator:
            administrator.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'"
            )
            registry.publish_version(database, store, tmp_path / "version", "v1", {}, {})

    store = ModelStore(settings)
    (tmp_path / "version").mkdir()
    (tmp_path / "version" / "file").touch()
    with pytest.raises(LockLostError):
        publish_after_losing_lock()
    assert (registry.list_versions(database), store.exists("v1")) == ([], False)
    assert "lock was lost" in runs.list_runs(database)[0].message


def test_pgbouncer_in_transaction_mode_serves_requests_and_keeps_locks_exclusive(settings):
    def send_requests(index):
        event = {"user_id": f"new{index}", "item_id": "i0"}
        responses = (
            api.http.post("/interactions", json=event),
            api.http.get(f"/users/u{index}/recommendations"),
        )
        return {response.status_code for response in responses}

    with PgBouncer(settings.database_url) as pooler:
        settings = settings.model_copy(update={"database_url": pooler.url})
        populate_store(settings, items=200)
        with open_database(settings) as first, open_database(settings) as second, first.lock("training"):
            for _ in range(10):
                with pytest.raises(ConflictError), second.lock("training"):
                    pytest.fail("two clients hold one lock")
                check_writable(first)
        assert collect_findings(settings)["lock"].status == "ok"
        with Api(settings) as api, ThreadPoolExecutor(4) as pool:
            assert set().union(*pool.map(send_requests, range(40))) == {200}
        with psycopg.connect(pooler.url) as other_client:
            assert other_client.execute("SHOW lock_timeout").fetchone() == ("0",)
