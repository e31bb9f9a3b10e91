"""Settings and databases for every suite. The shared servers start on first use.

A test that stops a server starts a dedicated one: `with Postgres() as server` from tests/servers.py.
"""

import os
import uuid

import pytest

from kgserve.store.database import open_database
from kgserve.store.settings import PREFIX, load_settings
from tests.servers import S3, Postgres, Redis


def pytest_configure():
    # Tests must never reach the developer's own database, cache or cloud account.
    for name in [name for name in os.environ if name.startswith((PREFIX, "AWS_"))]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with S3() as server:
        yield server


@pytest.fixture
def s3_address(s3_server, monkeypatch):
    for name, value in s3_server.variables.items():
        monkeypatch.setenv(name, value)
    return f"s3://{s3_server.bucket}/{uuid.uuid4().hex}"


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.create_database()


@pytest.fixture
def redis_url(redis_server):
    redis_server.client.flushall()
    return redis_server.url


@pytest.fixture
def sqlite_settings(tmp_path):
    return load_settings(home=tmp_path / "home")


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    """Settings for an empty database, parametrized over both back ends."""
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    return load_settings(home=tmp_path / "home", database_url=url)


@pytest.fixture
def database(settings):
    with open_database(settings) as database:
        yield database
