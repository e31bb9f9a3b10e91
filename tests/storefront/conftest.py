"""The example storefront and its kgserve, on two origins, with the demo's products."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from kgserve.store.settings import load_settings
from kgserve.trainer.demo.shop import write_shop
from tests.api.harness import ADMIN_KEY, Api, publish_synthetic_version
from tests.browser import launch_chromium, open_strict_page
from tests.servers import Server, find_program

ROOT = Path(__file__).parents[2]
CLIENT_DIRECTORY = ROOT / "client" / "typescript"
RELATIONS = ("activity", "category", "brand", "colour")

expect.set_options(timeout=30_000)


class Storefront(Server):
    def __init__(self):
        super().__init__()
        self.url, self.api = f"http://127.0.0.1:{self.port}", None

    def build_command(self):
        script, python_path = ROOT / "examples" / "storefront" / "server.py", f"PYTHONPATH={ROOT / 'client'}"
        return [
            "env",
            python_path,
            sys.executable,
            str(script),
            self.api.url,
            ADMIN_KEY,
            f"--port={self.port}",
        ]

    def is_ready(self):
        return "Storefront:" in (self.directory / "log").read_text()


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def load_demo_shop(api, directory):
    """Store one size of each product, and publish a synthetic version of the demo's events."""
    events, products = map(read_rows, write_shop(directory))
    products = {row["sku"]: row for row in products if row["size"] in ("", "M")}
    links = {sku: [(name, row[name]) for name in RELATIONS if row[name]] for sku, row in products.items()}
    items = [
        {"item_id": sku, "title": row["title"], "attributes": dict(links[sku])}
        | {"properties": {"price": float(row["price"])}}
        for sku, row in products.items()
    ]
    api.call("POST", "/items", items)
    views = [
        {"user_id": row["customer_id"], "item_id": row["sku"]} for row in events if row["sku"] in products
    ]
    api.call("POST", "/interactions", views[-500:])
    histories, orders = {}, {}
    for row in events:
        if row["sku"] in products:
            histories.setdefault(row["customer_id"], []).append(row["sku"])
            orders.setdefault(row["order_id"], []).append(row["sku"])
    del orders[""]
    api.wait_for(
        publish_synthetic_version(
            api.settings, list(links), links, histories.values(), orders=orders.values()
        )
    )


@pytest.fixture(scope="module")
def storefront(tmp_path_factory):
    npm = find_program("npm")
    if not (CLIENT_DIRECTORY / "node_modules").exists():
        subprocess.run([npm, "ci"], cwd=CLIENT_DIRECTORY, check=True)
    subprocess.run([npm, "run", "build"], cwd=CLIENT_DIRECTORY, check=True)
    storefront, directory = Storefront(), tmp_path_factory.mktemp("storefront")
    with Api(load_settings(home=directory / "home"), cors_origins=storefront.url) as storefront.api:
        load_demo_shop(storefront.api, directory)
        with storefront:
            yield storefront


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, storefront):
    with open_strict_page(browser, (storefront.url, storefront.api.url)) as page:
        yield page
