"""Unexpected exceptions, load shedding and route labels, on the application running in this process."""

import asyncio
import json

import httpx
import pytest

from kgserve.api.app import create_app
from kgserve.api.http.limits import MAX_IN_FLIGHT
from kgserve.api.serving.service import Service

PATHS = ["/users/u/recommendations", "/items/a"]  # the fast path, and a FastAPI route


@pytest.fixture
def client(sqlite_settings, monkeypatch):
    service = Service(sqlite_settings, auth=False)
    monkeypatch.setattr("kgserve.api.app.Service", lambda *_, **__: service)
    app = create_app(sqlite_settings, auth=False, log_requests=True)
    yield httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://kgserve")
    service.storage.close()


def read_log(capfd):
    return [json.loads(line) for line in capfd.readouterr().err.splitlines()]


@pytest.mark.parametrize("path", PATHS)
def test_unexpected_exception_is_logged_once_and_hidden_from_the_client(client, monkeypatch, capfd, path):
    async def raise_error(*_):
        raise RuntimeError("internal detail")

    monkeypatch.setattr(Service, "authorize_request", raise_error)
    response = asyncio.run(client.get(path))
    assert (response.status_code, response.headers["content-type"]) == (500, "application/problem+json")
    assert "internal detail" not in response.text
    (entry,) = [entry for entry in read_log(capfd) if entry["level"] == "error"]
    assert entry["request_id"] == response.json()["request_id"] == response.headers["x-request-id"]
    assert "RuntimeError: internal detail" in entry["trace"]


def test_requests_over_the_concurrency_limit_get_503_except_liveness_checks(client, monkeypatch):
    blocked_requests = []

    async def block_request(*arguments):
        blocked_requests.append(arguments)
        await asyncio.Event().wait()

    async def overload_worker():
        tasks = [asyncio.create_task(client.get(PATHS[0])) for _ in range(MAX_IN_FLIGHT)]
        async with asyncio.timeout(30):
            while len(blocked_requests) < len(tasks):
                await asyncio.sleep(0)
            return [await client.get(path) for path in [*PATHS, "/healthz"]]

    monkeypatch.setattr(Service, "authorize_request", block_request)
    responses = asyncio.run(overload_worker())
    assert [response.status_code for response in responses] == [503, 503, 200]
    assert responses[0].headers["retry-after"] == "1"


@pytest.mark.parametrize(
    ("path", "expected_route"),
    [
        ("/items/a", "/items/{item_id}"),
        ("/models/a", "/models/{version}"),
        ("/docs", "/docs"),
        ("/interactions", "unmatched"),
        ("/unknown", "unmatched"),
    ],
)
def test_log_names_the_route_template(client, capfd, path, expected_route):
    asyncio.run(client.get(path))
    assert read_log(capfd)[-1]["route"] == expected_route
