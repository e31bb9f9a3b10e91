"""Partial failures of an S3 model store, injected by a proxy in front of a real server."""

import http.client
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kgserve.store import registry
from kgserve.store.database import open_database
from kgserve.store.errors import UnavailableError
from kgserve.store.model_store import ModelStore
from kgserve.store.runs import list_runs
from kgserve.store.settings import load_settings
from tests.api.harness import publish_synthetic_version
from tests.deployment import QUICK_MODEL, populate_store, run_program

ACCESS_DENIED = b"<Error><Key>file</Key><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class FaultInjectingHandler(BaseHTTPRequestHandler):
    """Forwards each request to `server.upstream_port`, unless `server.fault` affects it."""

    protocol_version = "HTTP/1.1"

    def forward_request(self):
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault, is_download = self.server.fault, self.command == "GET" and "?" not in self.path
        if fault == "refuse_deletes" and "?delete" in self.path:
            return self.send_body(200, b"<DeleteResult>" + ACCESS_DENIED + b"</DeleteResult>")
        if fault == "refuse_downloads" and is_download:
            return self.send_body(403, ACCESS_DENIED)
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.request(self.command, self.path, request_body, dict(self.headers))
            response = upstream.getresponse()
            response_body = response.read()
        if fault == "truncate_downloads" and is_download:
            response_body, self.close_connection = response_body[: len(response_body) // 2], True
        headers = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
        return self.send_body(response.status, response_body, headers)

    def send_body(self, status, body, headers=None):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request


@pytest.fixture
def proxy(s3_server, s3_address, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as server:
        server.upstream_port, server.fault = s3_server.port, None
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def settings(proxy, s3_address, tmp_path):
    return load_settings(home=tmp_path / "home", model_store=s3_address)


def test_refused_keys_of_bulk_delete_fail_pruning_and_are_retried(database, settings, proxy):
    old_name, _ = (publish_synthetic_version(settings, ["a"], {}, [["a"]], promote=False) for _ in range(2))
    store, proxy.fault = ModelStore(settings), "refuse_deletes"
    with pytest.raises(UnavailableError, match=f"retries {old_name}"):
        registry.prune_versions(database, store, keep=1)
    assert store.exists(old_name)
    proxy.fault = None
    assert registry.prune_versions(database, store, keep=1) == [old_name]
    assert not store.exists(old_name)


def test_truncated_download_is_reported_and_not_cached(settings, proxy, tmp_path):
    (tmp_path / "version").mkdir()
    (tmp_path / "version" / "file").write_bytes(content := bytes(range(256)) * 100)
    store = ModelStore(settings)
    store.publish(tmp_path / "version", "v1")
    proxy.fault = "truncate_downloads"
    with pytest.raises(UnavailableError, match="Cannot read version v1"):
        store.fetch("v1")
    proxy.fault = None
    assert (store.fetch("v1") / "file").read_bytes() == content


def test_training_fails_if_live_version_cannot_be_downloaded(settings, proxy):
    populate_store(settings, items=200)
    live_name = publish_synthetic_version(settings, ["i0", "i1"], {}, [["i0", "i1"]])
    proxy.fault = "refuse_downloads"
    result = run_program(settings, "trainer", "train", *QUICK_MODEL)
    assert (result.returncode, f"Cannot read version {live_name}" in result.stderr) == (1, True)
    with open_database(settings) as database:
        assert [record.name for record in registry.list_versions(database)] == [live_name]
        assert list_runs(database)[0].status == "failed"
