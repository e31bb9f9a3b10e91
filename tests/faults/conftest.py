import pytest

from tests.faults.harness import FULL, Cluster


@pytest.fixture(scope="session")
def sqlite_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("home"), "sqlite") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgresql_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("home"), "postgresql") as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "postgresql"] if FULL else ["postgresql"])
def cluster(request):
    return request.getfixturevalue(f"{request.param}_cluster")
