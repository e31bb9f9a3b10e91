"""A synthetic shop that two servers share, once on SQLite alone and once on PostgreSQL with Redis."""

import random
import uuid
from typing import NamedTuple
from urllib.parse import quote

import pytest

from kgserve.store.settings import load_settings
from tests.api.harness import Api, publish_synthetic_version

ITEMS_BY_GENRE = {genre: [f"{genre}-{n}" for n in range(40)] for genre in ("crime", "poetry")}


class Shop(NamedTuple):
    a: Api
    b: Api
    version: str

    def user(self, *item_ids, type="view"):
        """Create a user with one event of `type` for each of `item_ids`, and return the user id."""
        user_id = uuid.uuid4().hex
        self.a.call(
            "POST", "/interactions", [{"user_id": user_id, "item_id": i, "type": type} for i in item_ids]
        )
        return user_id

    def create_placement(self, **definition):
        """Store a placement under a new name, and return the name."""
        name = uuid.uuid4().hex
        self.a.call("PUT", f"/placements/{name}", definition)
        return name


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def fresh_settings(request, tmp_path_factory):
    """A function that creates the settings of an empty deployment."""

    def create_settings():
        if request.param == "sqlite":
            return load_settings(home=tmp_path_factory.mktemp("home"))
        return load_settings(
            home=tmp_path_factory.mktemp("home"),
            database_url=request.getfixturevalue("postgres_server").create_database(),
            redis_url=request.getfixturevalue("redis_server").url,
        )

    if request.param == "postgresql":
        request.getfixturevalue("postgres_server"), request.getfixturevalue("redis_server")
    return create_settings


@pytest.fixture(scope="session")
def shop_servers(fresh_settings):
    settings, generator = fresh_settings(), random.Random(0)
    links = {
        item: [("genre", genre), ("author", f"{genre} author {n % 8}")]
        for genre, items in ITEMS_BY_GENRE.items()
        for n, item in enumerate(items)
    }
    items = [
        {"item_id": item, "title": item.title(), "attributes": dict(pairs), "properties": {"price": n}}
        for n, (item, pairs) in enumerate(links.items())
    ]
    histories = {
        f"{genre}-fan-{n}": generator.sample(ITEMS_BY_GENRE[genre], 8)
        for genre in ITEMS_BY_GENRE
        for n in range(300)
    }
    with Api(settings) as a:
        a.call("POST", "/items", items)
        a.call(
            "POST",
            "/interactions",
            [{"user_id": user_id, "item_id": i} for user_id, history in histories.items() for i in history],
        )
        orders = [["crime-0", "poetry-39"]] * 9 + [["crime-1", "crime-2"]] * 9
        version = publish_synthetic_version(
            settings, list(links), links, list(histories.values()), orders=orders
        )
        with Api(settings) as b:
            a.wait_for(version)
            yield Shop(a, b, version), items


@pytest.fixture
def shop(shop_servers):
    """The shared shop. Its catalogue is restored after each test."""
    shop, items = shop_servers
    yield shop
    shop.a.call("POST", "/items", items)
    for item in shop.a.call("POST", "/recommendations", {"history": [], "k": 1000})["items"]:
        if item["item_id"].partition("-")[0] not in ITEMS_BY_GENRE:
            shop.a.call("DELETE", f"/items/{quote(item['item_id'], safe='')}")
