"""docker-compose.yml, read by Compose itself. No container starts: its commands run as plain processes."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx

from kgserve.store.settings import load_settings
from tests.deployment import populate_store
from tests.servers import find_free_port, find_program, wait_until

ROOT = Path(__file__).parents[2]
SECRETS = {"POSTGRES_PASSWORD": "p@ss/word", "KGSERVE_API_KEY": "a-key-for-the-compose-test"}


def run_compose_config(**variables):
    program = find_program("docker-compose", "/usr/libexec/docker/cli-plugins")
    options = ["--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run([program, *options], cwd=ROOT, env=variables, capture_output=True, text=True)


def test_secrets_are_required_and_only_api_is_published():
    for name in SECRETS:
        result = run_compose_config(**{**SECRETS, name: ""})
        assert (result.returncode != 0, name in result.stderr) == (True, True)
    services = json.loads(run_compose_config(**SECRETS).stdout)["services"]
    published = {
        name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s
    }
    assert published == {"api": ["127.0.0.1"]}
    for target in {service["build"]["target"] for service in services.values() if "build" in service}:
        assert f"FROM runtime AS {target}\n" in (ROOT / "Dockerfile").read_text()


def test_service_commands_train_and_serve_together(postgres_url, tmp_path):
    services = json.loads(run_compose_config(**SECRETS).stdout)["services"]
    find_program("redis-server")
    port, redis_port = str(find_free_port()), str(find_free_port())
    local_addresses = {
        "postgresql://kgserve@postgres:5432/kgserve": postgres_url,
        "redis:6379": f"127.0.0.1:{redis_port}",
        "0.0.0.0": "127.0.0.1",
        "8000": port,
    }
    (tmp_path / "kgserve.toml").write_text('[train]\nmodel = "paths"\n')

    def substitute_addresses(text):
        return re.sub(
            "|".join(map(re.escape, local_addresses)), lambda match: local_addresses[match[0]], text
        )

    def start_service(name, command=None):
        variables = {
            key: substitute_addresses(value) for key, value in services[name].get("environment", {}).items()
        }
        variables |= {
            "KGSERVE_HOME": str(tmp_path),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        arguments = [substitute_addresses(word) for word in command or services[name]["command"]]
        return subprocess.Popen(arguments, env=os.environ | variables, cwd=tmp_path)

    assert start_service("migrate").wait() == 0
    populate_store(load_settings(home=tmp_path, database_url=postgres_url), items=200)
    headers = {"Authorization": f"Bearer {SECRETS['KGSERVE_API_KEY']}"}
    with ExitStack() as stack, httpx.Client(headers=headers, trust_env=False) as http:
        redis = [*services["redis"]["command"], "--bind", "127.0.0.1", "--port", redis_port]
        processes = [start_service("redis", redis), start_service("api"), start_service("trainer")]
        for process in processes:
            stack.callback(process.wait)
            stack.callback(process.terminate)
        url = f"http://127.0.0.1:{port}/users/u0/recommendations"
        wait_until(lambda: http.get(url).json()["source"] == "personal", 120, ignoring=httpx.TransportError)
        assert start_service("api", services["api"]["healthcheck"]["test"][1:]).wait() == 0
    assert [process.returncode for process in processes] == [0, 0, 0]
