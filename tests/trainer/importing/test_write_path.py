"""The importer and the API produce the same item."""

import pytest

from kgserve.store.database import open_database
from kgserve.store.items import patch_items, put_items

PRICES = "sku,price\n" + "".join(f"p{index},{index}0\n" for index in range(1, 11))


def write_item(harness, route, item_id, fields, csv_content):
    if route == "import":
        harness.run_import(items=csv_content)
        return
    with open_database(harness.settings) as database:
        {"put": put_items, "patch": patch_items}[route](database, [(item_id, fields)])


@pytest.mark.parametrize("route", ["import", "put", "patch"])
def test_variant_joins_stored_parent(database_harness, route):
    database_harness.run_import(items="sku,title\ntee,Tee\ntee-s,\n")
    write_item(database_harness, route, "tee-s", {"group": "tee"}, "sku,parent\ntee-s,tee\n")
    assert [(item.group, item.title) for item in database_harness.read_items().values()] == [
        ("tee", "Tee")
    ] * 2


@pytest.mark.parametrize("route", ["import", "put"])
def test_parent_joins_stored_variants(harness, route):
    harness.run_import(items="sku,parent\ntee-s,tee\n")
    write_item(harness, route, "tee", {"title": "Tee"}, "sku,title,parent\ntee,Tee,\n")
    assert [(item.group, item.title) for item in harness.read_items().values()] == [("tee", "Tee")] * 2


def test_item_in_another_group_is_not_a_parent(harness):
    harness.run_import(items="sku,parent,title\n1,7,Mug\n2,1,\n")
    assert [(item.group, item.title) for item in harness.read_items().values()] == [("7", "Mug"), ("1", None)]


@pytest.mark.parametrize("route", ["import", "put", "patch"])
def test_band_follows_price(database_harness, route):
    database_harness.run_import(items=PRICES)
    write_item(database_harness, route, "p1", {"properties": {"price": 55}}, "sku,price\np1,55\n")
    assert database_harness.read_items()["p1"].attributes == {"price_band": ["price 50 to 70"]}
    write_item(database_harness, route, "p1", {"properties": {"price": None}}, "sku,price\np1,\n")
    assert database_harness.read_items()["p1"].attributes == {}


def test_band_edges_come_from_all_files(harness):
    header, *rows = PRICES.splitlines(keepends=True)
    harness.run_import(items=[header + "".join(rows[:2]), header + "".join(rows[2:])])
    assert harness.read_items()["p4"].attributes == {"price_band": ["price 30 to 50"]}


def test_reband_updates_items_outside_the_file(harness):
    harness.run_import(items="sku,price\nold,10\n")
    harness.run_import(items="sku,price\na,20\nb,30\nc,40\nd,50\n", reband=True)
    bands = {item_id: item.attributes["price_band"] for item_id, item in harness.read_items().items()}
    assert (bands["old"], bands["b"]) == (["price under 20"], ["price 30 to 40"])


def test_changing_treatment_from_bands_removes_all_bands(harness):
    harness.run_import(items="sku,weight\na,1\nb,2\n")
    harness.run_import(items="sku,weight\na,3\n", column=["property=weight"])
    assert [item.attributes for item in harness.read_items().values()] == [{}, {}]


@pytest.mark.parametrize("in_one_command", [False, True])
def test_item_triples_from_two_files_are_united(database_harness, in_one_command):
    files = [f"item_id,relation,tail\na,genre,{genre}\n" for genre in ("War", "Drama")]
    for triples in [files] if in_one_command else files:
        database_harness.run_import(triples=triples)
    assert database_harness.read_items()["a"].attributes == {"genre": ["War", "Drama"]}
