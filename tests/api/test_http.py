"""Authentication, limits, errors and logging, on FastAPI routes and on the fast path."""

import http.client
import json
import socket
from contextlib import closing

import psutil
import pytest

from kgserve.store.database import open_database
from kgserve.store.keys import create_key, revoke_key
from tests.api.harness import ADMIN_KEY

JSON_HEADERS = {"content-type": "application/json"}
PUBLIC_PATHS = {"/healthz", "/readyz"}
BODY_PATHS = ["/interactions", "/items"]  # the fast path, and a FastAPI route


def test_every_route_except_health_checks_requires_a_key(shop):
    with shop.a.client(key=None) as anonymous_client, shop.a.client(key="wrong") as invalid_key_client:
        for path, methods in anonymous_client.get("/openapi.json").json()["paths"].items():
            for method, operation in methods.items():
                assert ("security" not in operation) == (path in PUBLIC_PATHS)
                for client in anonymous_client, invalid_key_client:
                    assert client.request(method, path).status_code == (200 if path in PUBLIC_PATHS else 401)


def test_key_is_limited_to_its_scope_and_revocation_is_immediate(shop):
    requests = [
        ("GET", "/users/crime-fan-1/recommendations"),
        ("DELETE", "/users/scoped"),
        ("GET", "/models"),
    ]
    expected = {"read": [200, 403, 403], "write": [200, 200, 403], "admin": [200, 200, 200]}
    with open_database(shop.a.settings) as database:
        for scope, statuses in expected.items():
            key = create_key(database, scope)
            with shop.b.client(key.secret) as client:
                assert [client.request(*request).status_code for request in requests] == statuses
                revoke_key(database, key.key_id)
                assert [client.request(*request).status_code for request in requests] == [401] * 3


@pytest.mark.parametrize(
    ("method", "path", "body", "expected_detail"),
    [
        ("GET", "/users/u/recommendations?k=1001", None, "k: "),
        ("GET", "/users/u/recommendations?k=1&k=2", None, "k: "),
        ("GET", "/users/u/recommendations?diversity=nan", None, "diversity"),
        ("GET", "/users/u/recommendations?filters=genre:crime", None, "filters"),
        ("GET", "/users/u/recommendations?filter=%FF", None, "UTF-8"),
        ("GET", "/users/a%00b/recommendations", None, "user_id"),
        ("GET", "/users/%FF/recommendations", None, "user_id"),
        ("GET", f"/items/{'x' * 257}", None, "256"),
        ("POST", "/recommendations", {}, "history"),
        ("POST", "/recommendations", {"history": [1] * 5001}, "history: is over the limit of 5,000"),
        (
            "POST",
            "/recommendations",
            {"history": [], "exclude": [1] * 5001},
            "exclude: is over the limit of 5,000",
        ),
        ("POST", "/users/u/rank", {"item_ids": [1] * 5001}, "item_ids: is over the limit of 5,000"),
        ("POST", "/interactions", [{"user_id": 1, "item_id": 1}] * 10_001, "10,000 rows"),
        ("POST", "/items", [{"item_id": 1}] * 10_001, "10,000 rows"),
        ("POST", "/interactions", {"user_id": True, "item_id": 1.5}, "item_id"),
        ("POST", "/interactions", b'{"user_id": "\\ud800", "item_id": 1}', "not JSON"),
        ("POST", "/interactions", b'{"user_id": 1, "item_id": 1, "value": 1e999}', ""),
        ("POST", "/interactions", b"[" * 100_000, "not JSON"),
        ("GET", "/users/u/interactions?limit=1&limit=2", None, "limit: "),
        ("GET", "/users/u/interactions?limit=1001", None, "limit: "),
        ("GET", "/users/u/interactions?limits=1", None, "limits: "),
        ("GET", "/users/u/interactions?cursor=%FF", None, "UTF-8"),
        ("PUT", "/items/a", b"", "body: is not JSON"),
        ("PUT", "/items/a", b"null", "body: "),
        ("PUT", "/items/a", b'{"title": "\\ud800"}', "not JSON"),
        ("PUT", "/items/a", b'{"properties": {"price": NaN}}', "not JSON"),
        ("PUT", "/items/a", {"hidden": "true"}, "hidden: "),
        ("POST", "/items", b"[" * 100_000, "not JSON"),
        ("POST", "/items", [{"item_id": "a"}, {}], "[1].item_id: Field required"),
        ("PUT", "/items/a", {"item_id": "b"}, "item_id"),
        ("PUT", "/items/a", {"properties": {"stock": "none"}}, "stock"),
        ("PUT", "/items/a", {"properties": {"price": {"EUR": 3}}}, "properties.price"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_validation_error_names_the_invalid_field(shop_servers, method, path, body, expected_detail):
    content = body if isinstance(body, bytes) or body is None else json.dumps(body)
    response = shop_servers[0].a.http.request(method, path, content=content, headers=JSON_HEADERS)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert expected_detail in response.json()["detail"]


@pytest.mark.parametrize("path", BODY_PATHS)
def test_key_is_checked_before_media_type_and_body(shop, path):
    with shop.a.client(key="wrong") as client:
        assert client.post(path, content=b"{", headers=JSON_HEADERS).status_code == 401
        assert client.post(path, content=b"[]").status_code == 401
        assert client.post(path, content=b" " * (2**24 + 1), headers=JSON_HEADERS).status_code == 401
    assert shop.a.http.post(path, content=b"[]").status_code == 415


@pytest.mark.parametrize("path", BODY_PATHS)
@pytest.mark.parametrize("chunked", [False, True])
def test_oversized_body_gets_413(shop, path, chunked):
    chunks = [b" " * 2**20] * 16 + [b"[]"]
    response = shop.a.http.post(
        path, content=iter(chunks) if chunked else b"".join(chunks), headers=JSON_HEADERS
    )
    assert response.status_code == 413
    assert "16 MiB" in response.json()["detail"]


def test_exclude_has_the_same_limit_in_a_query_as_in_a_body(shop):
    def get_status(id_count):
        connection = http.client.HTTPConnection(
            "127.0.0.1", shop.a.port
        )  # httpx rejects a URL of this length
        path = "/users/u/recommendations?" + "&".join(f"exclude=some-item-{n}" for n in range(id_count))
        with closing(connection):
            connection.request("GET", path, headers=shop.a.http.headers)
            return connection.getresponse().status

    assert (get_status(5000), get_status(5001)) == (200, 422)


@pytest.mark.parametrize(
    ("path", "status"), [(b"/a b", 400), (b"/" + b"a" * 2**21, 413)], ids=["space", "long"]
)
def test_malformed_or_oversized_url_gets_a_problem_document(shop, path, status):
    with socket.create_connection(("127.0.0.1", shop.a.port)) as connection:
        connection.sendall(b"GET " + path)
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert (response.status, json.loads(response.read())["status"]) == (status, status)


def test_unknown_path_method_and_media_type_get_problem_documents(shop):
    http = shop.a.http
    responses = [
        http.get("/nowhere"),
        http.put("/stats"),
        http.post("/interactions", data={"a": 1}),
        http.get("/models/x"),
    ]
    assert [response.json()["status"] for response in responses] == [404, 405, 415, 404]
    assert responses[1].headers["allow"] == "GET"
    assert http.post("/items/a").headers["allow"] == "DELETE, GET, PATCH, PUT"
    assert http.get("/interactions").headers["allow"] == "POST"
    assert http.get("/models/rollback").headers["allow"] == "POST"
    assert http.get("/stats/").status_code == 404


@pytest.mark.parametrize("path", ["/users/u/recommendations", "/items/crime-1"])
def test_head_returns_the_headers_of_get(shop, path):
    response = shop.a.http.head(path)
    assert (response.status_code, response.content) == (200, b"")
    assert response.headers["content-type"] == "application/json"


def test_batch_patch_with_unknown_item_changes_nothing(shop):
    response = shop.a.http.patch(
        "/items", json=[{"item_id": i, "hidden": True} for i in ("crime-1", "absent")]
    )
    assert (response.status_code, "absent" in response.json()["detail"]) == (404, True)
    assert not shop.b.call("GET", "/items/crime-1")["hidden"]


def test_cors_is_disabled_by_default(shop):
    assert (
        "access-control-allow-origin"
        not in shop.a.http.get("/stats", headers={"origin": "https://a.example"}).headers
    )


def test_log_is_json_with_request_ids_and_without_keys_or_user_ids(shop):
    request_id = shop.a.call("GET", "/users/a-private-id/recommendations")["request_id"]
    shop.a.call("GET", "/healthz")
    lines = [json.loads(line) for line in shop.a.log().splitlines()]
    line = next(line for line in lines if line.get("request_id") == request_id)
    assert (line["route"], line["status"]) == ("/users/{user_id}/recommendations", 200)
    assert ADMIN_KEY not in shop.a.log()
    assert "a-private-id" not in shop.a.log()


def test_server_does_not_load_torch(shop):
    mapped_paths = [mapping.path for mapping in psutil.Process(shop.a.process.pid).memory_maps()]
    assert any("faiss" in path for path in mapped_paths)
    assert not any("libtorch" in path for path in mapped_paths)
