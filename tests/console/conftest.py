"""One Chromium, and one populated server for each database, shared by all of the console's tests."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from kgserve.store.database import open_database
from kgserve.store.keys import create_key
from kgserve.store.settings import load_settings
from tests.api.harness import ADMIN_KEY, Api
from tests.browser import launch_chromium, open_strict_page
from tests.console.harness import ITEMS, LINKS, MARKUP, publish_version

METRICS = {
    name: {
        "users": 50,
        "recall": recall,
        "ndcg": recall / 2,
        "intervals": {"recall": [recall - 0.01, recall]},
    }
    for name, recall in {"model": 0.4321, "popularity": 0.1234}.items()
}
CURVES = {"loss": [3.0, 2.0, 1.5], "epoch": [1, 3], "recall": [0.3, 0.4], "ndcg": [0.1, 0.2]}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def shared_servers():
    """Holds the servers until the end, so that tests of different databases can alternate."""
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture(scope="module")
def browser():
    # Not for the session: Playwright's event loop would break the tests that call asyncio.run.
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(params=["sqlite", "postgresql"])
def server(request, shared_servers, tmp_path_factory):
    stack, servers = shared_servers
    if request.param not in servers:
        is_embedded = request.param == "sqlite"
        url = None if is_embedded else request.getfixturevalue("postgres_server").create_database()
        settings = load_settings(home=tmp_path_factory.mktemp("home"), database_url=url)
        api = stack.enter_context(Api(settings, "--quiet"))
        api.database = stack.enter_context(open_database(settings))
        api.read_key = create_key(api.database, "read").secret
        items = [
            {"item_id": i, "title": title, "attributes": dict(LINKS[i])} for i, (title, _) in ITEMS.items()
        ]
        api.call("POST", "/items", items)
        events = [("ada", "crime-0"), ("ada", "crime-1"), ("adam", "crime-2"), (MARKUP, f"{MARKUP}0")]
        api.call("POST", "/interactions", [{"user_id": user, "item_id": item} for user, item in events])
        api.live_version = publish_version(settings, curves=CURVES, metrics={"validation": METRICS})
        api.wait_for(api.live_version)
        servers[request.param] = api
    return servers[request.param]


@pytest.fixture
def page(browser, server):
    """A page of the console that is signed in with the admin key."""
    with open_strict_page(browser, server.url) as page:
        page.goto(f"{server.url}/console/icon.svg")
        page.evaluate("key => sessionStorage.setItem('kgserve-key', key)", ADMIN_KEY)
        page.goto(f"{server.url}/console")
        expect(page.locator("main h1")).to_have_text("Overview")
        yield page
