from concurrent.futures import ThreadPoolExecutor

import pytest

from kgserve.store.errors import UnavailableError, UserError
from kgserve.store.model_store import ModelStore
from kgserve.store.settings import load_settings
from tests.api.harness import Api, publish_synthetic_version
from tests.servers import find_free_port

LARGE_CONTENT = bytes(range(256)) * 40_000


@pytest.fixture(params=["directory", "s3"])
def address(request, tmp_path):
    return request.getfixturevalue("s3_address") if request.param == "s3" else str(tmp_path / "shared [1]")


@pytest.fixture
def version_directory(tmp_path):
    (version_directory := tmp_path / "version").mkdir()
    (version_directory / "small").write_bytes(b"")
    (version_directory / "large").write_bytes(LARGE_CONTENT)
    return version_directory


def open_store(home, address):
    return ModelStore(load_settings(home=home, model_store=address))


def test_concurrent_workers_fetch_published_version(address, version_directory, tmp_path):
    trainer = open_store(tmp_path / "trainer", address)
    trainer.check_access()
    trainer.publish(version_directory, "v1")
    trainer.publish(version_directory, "v10")
    with ThreadPoolExecutor(3) as pool:
        for copy in pool.map(lambda _: open_store(tmp_path / "api", address).fetch("v1"), range(3)):
            assert {path.name: path.read_bytes() for path in copy.iterdir()} == {
                "small": b"",
                "large": LARGE_CONTENT,
            }
    trainer.remove("v1")
    assert (trainer.fetch("v10") / "small").exists()
    with pytest.raises(UnavailableError, match="version v1 "):
        trainer.fetch("v1")


def test_failed_copy_leaves_no_version(version_directory, tmp_path):
    (version_directory / "unreadable").symlink_to("absent")
    store = open_store(tmp_path, None)
    with pytest.raises(UnavailableError, match="Cannot write version v1"):
        store.publish(version_directory, "v1")
    assert list((tmp_path / "models").iterdir()) == []


def test_damaged_cached_copy_is_downloaded_again(s3_address, version_directory, tmp_path):
    def verify_copy(copy):
        assert (copy / "large").read_bytes() == LARGE_CONTENT

    store = open_store(tmp_path, s3_address)
    store.publish(version_directory, "v1")
    (store.fetch("v1") / "large").write_bytes(b"truncated")
    store.open("v1", verify_copy)


@pytest.mark.parametrize("fault", ["secret", "endpoint", "bucket"])
def test_unusable_store_error_names_setting(s3_address, fault, tmp_path, monkeypatch):
    if fault == "secret":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    if fault == "endpoint":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(UnavailableError, match="KGSERVE_MODEL_STORE"):
        open_store(tmp_path, "s3://No_Such_Bucket/x" if fault == "bucket" else s3_address).check_access()


def test_unknown_url_scheme_is_rejected(tmp_path):
    with pytest.raises(UserError, match="a directory or s3://"):
        open_store(tmp_path, "ftp://127.0.0.1/models")


def test_server_loads_new_version_from_s3(s3_address, tmp_path):
    settings = load_settings(home=tmp_path, model_store=s3_address)
    with Api(settings) as api:
        api.call("POST", "/items", [{"item_id": name} for name in "abc"])
        version = publish_synthetic_version(settings, list("abc"), {}, [list("ab"), list("ab"), list("c")])
        api.wait_for(version)
        response = api.call("POST", "/recommendations", {"history": ["a"]})
    assert (response["model_version"], response["items"][0]["item_id"]) == (version, "b")
