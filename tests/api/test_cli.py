import json
import re
import socket
import sys

import psutil
import pytest

from kgserve.api.cli import main
from tests.api.harness import Api, publish_synthetic_version
from tests.servers import wait_until


@pytest.fixture
def run_kgserve(sqlite_settings, monkeypatch, capsys):
    """A function that runs the CLI and returns its exit code or error message, and its standard output."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["kgserve", *arguments, "--home", str(sqlite_settings.home)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, capsys.readouterr().out

    return run_command


def test_keys_commands_create_list_and_revoke_without_listing_the_secret(run_kgserve):
    key = json.loads(run_kgserve("keys", "create", "--scope", "write", "--json")[1])
    assert run_kgserve("keys", "revoke", key["id"])[0] == 0
    _, listing = run_kgserve("keys", "list")
    assert re.match(rf"{key['id']} +write .* revoked", listing)
    assert key["key"] not in listing
    assert "kgserve keys list" in run_kgserve("keys", "revoke", "absent")[0]


def test_no_auth_is_rejected_on_non_loopback_address(run_kgserve):
    assert "--no-auth" in run_kgserve("serve", "--no-auth", "--host", "0.0.0.0", "--port", "0")[0]


@pytest.mark.parametrize(
    ("variable", "value"), [("REDIS_URL", "redis://localhost:port"), ("MODEL_STORE", "ftp://a")]
)
def test_malformed_url_error_names_the_variable(run_kgserve, monkeypatch, variable, value):
    monkeypatch.setenv(f"KGSERVE_{variable}", value)
    assert variable in run_kgserve("serve", "--port", "0")[0]


def test_port_in_use_error_names_the_flag(run_kgserve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "--port" in run_kgserve("serve", "--port", str(listener.getsockname()[1]))[0]


def test_only_first_start_prints_a_key_and_workers_exit_with_supervisor(sqlite_settings):
    with Api(sqlite_settings, api_key=None) as api:
        key = re.search(r"kgs_\S+", api.log())[0]
        api.stop()
        assert api.process.returncode == 0
        api.flags = "--workers", "2"
        api.start()
        with api.client(key) as client:
            assert client.get("/models").status_code == 200
        assert api.log().count("kgs_") == 1
        workers = psutil.Process(api.process.pid).children()
        api.process.kill()
        wait_until(lambda: not any(map(is_running, workers)))


def test_startup_with_corrupt_live_version_serves_previous_version(sqlite_settings):
    valid_version, corrupt_version = (
        publish_synthetic_version(sqlite_settings, ["a", "b"], {"a": [("genre", "x")]}, [["a", "b"]])
        for _ in range(2)
    )
    (sqlite_settings.home / "models" / corrupt_version / "item_ids.json").write_text("[")
    with Api(sqlite_settings, "--no-auth", api_key=None) as api, api.client(key=None) as anonymous_client:
        models = anonymous_client.get("/models").json()
    assert (models["live"], models["serving"], models["refused"]["version"]) == (
        corrupt_version,
        valid_version,
        corrupt_version,
    )


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
