"""Tests of the sync and async clients against a real server."""

import asyncio
import signal
import threading
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pytest
from kgserve_client import AsyncClient, Client, RefusedError, UnavailableError, schemas

from kgserve.api.schemas import catalogue, placements, requests, responses
from kgserve.store.settings import load_settings
from tests.api.harness import ADMIN_KEY, Api, get_item_ids, publish_synthetic_version

ITEMS = [f"{genre}-{n}" for genre in ("crime", "poetry") for n in range(10)]
HTTPX_OPTIONS = {"trust_env": False, "verify": False}


class SyncAdapter:
    """Wraps an AsyncClient so that a test can call its methods synchronously."""

    def __init__(self, client, runner):
        self.client, self.runner = client, runner

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.runner.run(getattr(self.client, name)(*args, **kwargs))


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    settings = load_settings(home=tmp_path_factory.mktemp("home"))
    attributes = {item: [("genre", item.partition("-")[0])] for item in ITEMS}
    with Api(settings) as api:
        api.call("POST", "/items", [{"item_id": i, "attributes": dict(attributes[i])} for i in ITEMS])
        orders = [["crime-0", "poetry-9"]] * 5
        api.wait_for(
            publish_synthetic_version(
                settings, ITEMS, attributes, [ITEMS[:10], ITEMS[10:]] * 5, orders=orders
            )
        )
        yield api


@pytest.fixture(params=["sync", "async"])
def create_client(request, api):
    """A client factory. The server processes every request, but the first `drop_count` responses are lost."""
    clients = []

    def build_client(key=ADMIN_KEY, drop_count=0, **options):
        dropped = []

        def drop_response(response):
            if len(dropped) < drop_count:
                dropped.append(response)
                raise httpx.ReadError("the connection was reset")

        async def drop_response_async(response):
            drop_response(response)

        if request.param == "sync":
            client = Client(
                api.url, key, event_hooks={"response": [drop_response]}, **HTTPX_OPTIONS, **options
            )
        else:
            hooks = {"response": [drop_response_async]}
            client = SyncAdapter(
                AsyncClient(api.url, key, event_hooks=hooks, **HTTPX_OPTIONS, **options), runner
            )
        clients.append(client)
        return client

    with asyncio.Runner() as runner:
        yield build_client
        for client in clients:
            client.close()


@pytest.fixture
def user_id():
    return uuid.uuid4().hex


def test_placement_page_and_token_methods(create_client, user_id):
    client, ends_at = create_client(), datetime(2100, 1, 1, tzinfo=UTC)
    stored = client.put_placement(user_id, k=2, pin=[{"rule": "1:poetry-3", "ends_at": ends_at}])
    assert client.get_placement(user_id) == stored
    assert client.list_placements() == [stored]
    browser = create_client(client.create_token(user_id, ttl_seconds=60)["token"])
    assert get_item_ids(browser.trending(placement=user_id, k=1)) == ["poetry-3"]
    assert browser.latest(placement=user_id)["source"] == "latest"
    [section] = browser.recommend_page([{"placement": user_id, "source": "item_based"}], history=["crime-1"])
    assert (section["item_id"], len(section["items"])) == ("crime-1", 2)
    client.delete_placement(user_id)
    assert client.list_placements() == []


def test_recommendation_methods_return_expected_items(create_client, user_id):
    client = create_client()
    assert client.recommend(user_id)["source"] == "popular"
    assert client.record(user_id=user_id, item_id="crime-1", type="purchase") == {
        "accepted": 1,
        "duplicates": 0,
    }

    first_page = client.recommend(
        user_id, k=4, filter=["genre:crime"], exclude=["crime-2", "crime-3"], cursor=None
    )
    second_page = client.recommend(user_id, filter=["genre:crime"], cursor=first_page["next_cursor"])
    assert first_page["source"] == "personal"
    assert not {"crime-2", "crime-3"} & set(get_item_ids(first_page))
    assert sorted(get_item_ids(first_page) + get_item_ids(second_page)) == [
        item for item in ITEMS[:10] if item != "crime-1"
    ]

    visitor = client.recommend_from(iter(["poetry-1"]), k=1, explain=True)
    assert visitor["items"][0]["because"]["history"][0]["item_id"] == "poetry-1"
    assert "crime-1" not in get_item_ids(client.similar("crime-0", user_id=user_id, k=20))
    assert get_item_ids(client.together(["crime-0"], k=1)) == ["poetry-9"]
    assert get_item_ids(client.again(user_id)) == ["crime-1"]
    assert get_item_ids(client.rank(user_id, ["unknown", "poetry-1", "crime-5"])) == [
        "crime-5",
        "poetry-1",
        "unknown",
    ]


@pytest.mark.parametrize("identifier", ["a/similar", "..", ".", "Zoë ?#%2F", "007"])
def test_ids_with_reserved_characters_round_trip_in_url_path(create_client, identifier):
    client = create_client()
    assert client.put_item(identifier, title="A title")["item_id"] == identifier
    assert client.patch_item(identifier, properties={"price": Decimal("9.5")})["properties"] == {"price": 9.5}
    assert client.get_item(identifier)["title"] == "A title"
    client.record(user_id=identifier, item_id=identifier)
    assert [event["item_id"] for event in client.interactions(identifier)["interactions"]] == [identifier]
    assert client.erase(identifier) == 1
    client.delete_item(identifier)


def test_bulk_writes_return_row_counts(create_client, user_id):
    client, triple = create_client(), {"head": user_id, "relation": "author", "tail": "Herbert"}
    initial_item_count = client.stats()["items"]
    assert client.put_items({"item_id": f"{user_id}-{n}", "hidden": True} for n in range(3))["created"] == 3
    assert client.patch_items([{"item_id": f"{user_id}-0", "title": "Dune"}])["updated"] == 1
    assert client.stats()["items"] == initial_item_count + 3
    assert (client.add_triples([triple]), client.delete_triples([triple])) == (1, 1)
    client.record_many([{"user_id": f"visitor-{user_id}", "item_id": item} for item in ITEMS[:2]])
    assert client.merge(user_id, visitor_id=f"visitor-{user_id}") == 2


def test_retry_after_lost_response_does_not_duplicate_events(create_client, user_id):
    events = [
        {"user_id": user_id, "item_id": "crime-1"},
        {"user_id": user_id, "item_id": "crime-1"},
        {"user_id": user_id, "item_id": "crime-2", "order_id": user_id, "type": "purchase"},
        {"user_id": user_id, "item_id": "crime-3", "timestamp": datetime(2024, 5, 1, 12, tzinfo=UTC)},
    ]
    assert create_client(drop_count=2).record_many(events) == {"accepted": 0, "duplicates": 4}
    stored_events = create_client().interactions(user_id)["interactions"]
    assert sorted(event["item_id"] for event in stored_events) == ["crime-1", "crime-1", "crime-2", "crime-3"]
    assert (stored_events[-1]["timestamp"], stored_events[-1]["event_id"]) == ("2024-05-01T12:00:00Z", None)
    assert "event_id" not in events[0]


def test_delete_retry_after_lost_response_succeeds(create_client, user_id):
    create_client().put_item(user_id)
    create_client(drop_count=1).delete_item(user_id)
    with pytest.raises(RefusedError, match="404"):
        create_client().delete_item(user_id)


def test_refused_error_reports_status_and_invalid_row(create_client, user_id):
    with pytest.raises(RefusedError, match="unknown type 'glance'") as error:
        create_client().record_many(
            [{"user_id": user_id, "item_id": "a", "type": t} for t in ("view", "glance")]
        )
    assert error.value.status == 422
    assert [(detail["row"], detail["field"]) for detail in error.value.faults] == [(1, "[1].type")]
    with pytest.raises(RefusedError, match="401"):
        create_client("a wrong key").stats()
    assert create_client(ADMIN_KEY + "\n").stats()["items"] >= len(ITEMS)


def test_invalid_arguments_raise_before_request_is_sent(create_client):
    with pytest.raises(ValueError, match="None"):
        create_client().erase(None)
    with pytest.raises(TypeError, match="list of item ids"):
        create_client().together("crime-0")
    with pytest.raises(ValueError, match="http://"):
        Client("127.0.0.1:8000")


def test_retry_after_timeout_does_not_duplicate_event(api, create_client, user_id):
    api.suspend()
    threading.Timer(0.3, api.process.send_signal, [signal.SIGCONT]).start()
    create_client(timeout=0.1, retries=8).record(user_id=user_id, item_id="crime-1")
    assert len(create_client().interactions(user_id)["interactions"]) == 1


def test_exhausted_retries_raise_unavailable_error_with_cause(create_client):
    with pytest.raises(UnavailableError, match="connection was reset"):
        create_client(drop_count=2, retries=1).stats()


@pytest.mark.parametrize(
    ("client_schema", "server_fields"),
    [
        (schemas.ItemList, responses.ItemList.model_fields),
        (schemas.ListedItem, responses.ListedItem.model_fields),
        (schemas.Item, responses.StoredItem.model_fields),
        (schemas.ListOptions, requests.ListOptions.model_fields),
        (schemas.Section, requests.SectionRequest.model_fields),
        (schemas.Placement, placements.StoredPlacement.model_fields),
        (schemas.Event, requests.EventBody.__annotations__),
        (schemas.ItemRow, catalogue.ItemRow.__annotations__),
    ],
)
def test_client_schemas_match_server_fields(client_schema, server_fields):
    assert set(client_schema.__annotations__) == set(server_fields)
