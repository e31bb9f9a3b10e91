import re
import time

import pytest

from kgserve.api.app import ROUTES
from kgserve.store.database import open_database
from kgserve.store.keys import create_key, revoke_key
from tests.api.harness import ADMIN_KEY

PUBLIC_PATHS = {"/", "/healthz", "/readyz", "/docs", "/docs/", "/console", "/console/", "/console/{name}"}


def send_request(api, credential, method, path, body=None, **params):
    headers = {"Authorization": f"Bearer {credential}"}
    return api.http.request(method, path, json=body, params=params, headers=headers)


def create_token(api, user_id, key=ADMIN_KEY, **options):
    return send_request(api, key, "POST", "/tokens", {"user_id": user_id, **options}).json()["token"]


def build_token_requests(user_id, placement):
    """Return, for each route that accepts a token, a query and a body that it permits to `user_id`."""
    options, event = {"user_id": user_id, "placement": placement}, {"user_id": user_id, "item_id": "crime-1"}
    return {
        ("GET", "/users/{user_id}/recommendations"): ({"placement": placement}, None),
        ("GET", "/users/{user_id}/again"): ({"placement": placement}, None),
        **{("GET", path): (options, None) for path in ("/items/{item_id}/similar", "/trending", "/latest")},
        ("POST", "/recommendations"): ({}, options),
        ("POST", "/baskets/recommendations"): ({}, options | {"item_ids": ["crime-1"]}),
        ("POST", "/pages"): ({}, {"user_id": user_id, "sections": [{"placement": placement}]}),
        ("POST", "/interactions"): ({}, event),
    }


def request_every_route(api, token, user_id, placement):
    """Return the status of each route that requires a credential."""
    requests, statuses = build_token_requests(user_id, placement), {}
    for route in ROUTES:
        for method in route.methods if route.path not in PUBLIC_PATHS else ():
            path = re.sub(r"\{.*?\}", "crime-1", route.path.replace("{user_id}", user_id))
            params, body = requests.get((method, route.path), ({}, None if method == "GET" else {}))
            statuses[method, route.path] = send_request(api, token, method, path, body, **params).status_code
    assert len(statuses) > 40
    return statuses


def test_token_works_only_on_list_and_event_routes_of_its_user(shop):
    user_id, placement = shop.user("crime-2"), shop.create_placement()
    token, permitted_routes = create_token(shop.a, user_id), build_token_requests(user_id, placement)
    statuses = request_every_route(shop.b, token, user_id, placement)
    assert statuses == dict.fromkeys(statuses, 403) | dict.fromkeys(permitted_routes, 200)
    assert set(request_every_route(shop.b, token, shop.user("crime-3"), placement).values()) == {403}
    statuses = request_every_route(shop.b, token, user_id, None)
    assert {path for (_, path), status in statuses.items() if status not in (403, 422)} == {"/interactions"}


def test_expired_revoked_or_altered_token_gets_401_on_every_route(shop):
    placement, expiry_time = shop.create_placement(), time.time() + 1.5
    expired_token = create_token(shop.a, "ann", ttl_seconds=1)
    with open_database(shop.a.settings) as database:
        key = create_key(database, "write")
        revoked_token = create_token(shop.a, "ann", key.secret)
        assert send_request(shop.b, revoked_token, "GET", "/latest", placement=placement).status_code == 200
        revoke_key(database, key.key_id)
    token = create_token(shop.a, "bob")
    issuer, _, signature = token.split(".")
    altered_token = ".".join([issuer, create_token(shop.a, "ann").split(".")[1], signature])
    time.sleep(max(expiry_time - time.time(), 0))
    for invalid_token in revoked_token, altered_token, expired_token:
        assert set(request_every_route(shop.b, invalid_token, "ann", placement).values()) == {401}
    for index in [*range(0, len(token), 9), len(token) - 1]:
        altered_token = token[:index] + "AB"[token[index] == "A"] + token[index + 1 :]
        assert send_request(shop.b, altered_token, "GET", "/latest", placement=placement).status_code == 401


def test_read_key_cannot_create_a_token(shop):
    with open_database(shop.a.settings) as database:
        key = create_key(database, "read").secret
    assert send_request(shop.a, key, "POST", "/tokens", {"user_id": "ann"}).status_code == 403


def test_token_reads_only_the_fields_of_the_placement(shop):
    user_id = shop.user("crime-2")
    token, placement = create_token(shop.a, user_id), shop.create_placement(fields="image,author", k=100)
    items = send_request(shop.a, token, "GET", "/latest", placement=placement).json()["items"]
    assert {name for item in items for name in item["fields"]} == {"image", "author"}
    assert len(items) == 79  # the token's user is the default, and has seen one item
    for expected_status, options in [
        (200, {"fields": "author", "filter": "genre:crime", "k": 3}),
        (403, {"placement": None}),
        (403, {"fields": "image,price"}),
        (403, {"filter": "price:..5"}),
        (403, {"required_filter": "-price:..5"}),
        (403, {"interests": "price:5"}),
        (403, {"boost": "9:price:..5"}),
        (403, {"max_items_per": "price:1"}),
        (403, {"pin": "1:crime-1"}),
        (403, {"explain": True}),
    ]:
        query = {name: value for name, value in ({"placement": placement} | options).items() if value}
        assert send_request(shop.a, token, "GET", "/latest", **query).status_code == expected_status, options
        section = query | {"source": "latest", "filter": [query["filter"]] if "filter" in query else []}
        assert (
            send_request(shop.a, token, "POST", "/pages", {"sections": [section]}).status_code
            == expected_status
        )


@pytest.mark.parametrize(
    "change",
    [
        *({"type": name} for name in ("purchase", "cart", "like", "dislike")),
        {"user_id": "another"},
        {"item_id": "unknown"},
        {"weight": 1000},
        {"order_id": "1"},
    ],
)
def test_token_posts_only_plain_views_and_clicks(shop, change):
    user_id = shop.user("crime-2")
    click = {"user_id": user_id, "item_id": "crime-1", "type": "click"}
    response = send_request(
        shop.a, create_token(shop.a, user_id), "POST", "/interactions", [click, click | change]
    )
    assert response.status_code == 403
    assert len(shop.a.call("GET", f"/users/{user_id}/interactions")["interactions"]) == 1
