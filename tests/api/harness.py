"""A real `kgserve serve` on a free loopback port, and synthetic model versions for it."""

import signal
import sys
import tempfile
import uuid
from pathlib import Path

import httpx

from kgserve.store import registry
from kgserve.store.database import open_database, read_state
from kgserve.store.model_store import ModelStore
from tests.servers import Server, wait_until
from tests.synthetic import write_version

ADMIN_KEY = "an-admin-key-for-tests"


class Api(Server):
    """`with Api(settings, "--workers", "2", cache_ttl=0) as api`; `api.http` has an admin key."""

    stop_signal = signal.SIGTERM
    startup_errors = httpx.TransportError

    def __init__(self, settings, *flags, **setting_overrides):
        super().__init__()
        self.settings, self.flags = settings, flags
        shared = settings.model_dump(include={"home", "database_url", "redis_url", "model_store"})
        self.variables = {**shared, "api_key": ADMIN_KEY, **setting_overrides}
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = self.client()

    def __exit__(self, *_):
        self.http.close()
        super().__exit__()

    def client(self, key=ADMIN_KEY, kind=httpx.Client, **options):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # No test uses TLS, and loading certificates dominates the time to create a client.
        return kind(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False, **options)

    def build_command(self):
        variables = [
            f"KGSERVE_{name.upper()}={value}" for name, value in self.variables.items() if value is not None
        ]
        return [
            "env",
            *variables,
            sys.executable,
            "-m",
            "kgserve.api",
            "serve",
            "--port",
            str(self.port),
            *self.flags,
        ]

    def is_ready(self):
        return self.http.get("/readyz").status_code == 200

    def log(self):
        return (self.directory / "log").read_text()

    def call(self, method, path, body=None, **params):
        """Send a request, assert status 200, and return the parsed JSON body."""
        response = self.http.request(method, path, json=body, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def wait_for(self, version):
        wait_until(lambda: self.call("GET", "/readyz")["model_version"] == version)


def publish_synthetic_version(settings, item_ids, links, histories, *, promote=True, **options):
    """Register a synthetic version of the current catalogue, and return its name."""
    name = f"v-{uuid.uuid4().hex[:8]}"
    with open_database(settings) as database, tempfile.TemporaryDirectory() as temporary_directory:
        version_directory, revision = (
            Path(temporary_directory) / name,
            read_state(database).catalogue_revision,
        )
        version = write_version(
            version_directory, item_ids, links, histories, catalogue_revision=revision, **options
        )
        registry.publish_version(
            database, ModelStore(settings), version_directory, name, version.manifest.model_dump(), {}
        )
        if promote:
            registry.promote_version(database, name, expected=registry.find_live_version(database))
    return name


def get_item_ids(result):
    return [item["item_id"] for item in result["items"]]
