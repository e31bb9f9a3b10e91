"""Each reason for which an item is not recommended."""

import pytest

from kgserve.store.catalogue import read_changes
from kgserve.store.database import open_database
from kgserve.store.events import write_events
from kgserve.store.items import patch_items, put_items
from kgserve.store.records import Event
from kgserve.trainer.importing.items.non_products import find_non_products


def make_catalogue(item_count):
    return "sku,title\n" + "".join(f"p{index},Item {index}\n" for index in range(item_count))


def make_views(item_ids):
    return "user,item\n" + "".join(f"ann,{item_id}\n" for item_id in item_ids)


def get_unavailable_ids(harness):
    return {item_id for item_id, item in harness.read_items().items() if not item.available}


def post_view(harness, item_id):
    with open_database(harness.settings) as database:
        write_events(database, harness.settings, [[Event("bob", item_id)]])


def patch_item(harness, item_id, **fields):
    with open_database(harness.settings) as database:
        patch_items(database, [(item_id, fields)])


def test_item_hidden_through_api_stays_hidden_after_draft_and_active(database_harness):
    database_harness.run_import(items="sku,status\na,active\n")
    patch_item(database_harness, "a", hidden=True)
    database_harness.run_import(items="sku,status\na,draft\n")
    assert database_harness.read_items()["a"].hidden_reasons == ["hidden", "unpublished"]
    database_harness.run_import(items="sku,status\na,active\n")
    assert get_unavailable_ids(database_harness) == {"a"}


def test_clearing_hidden_does_not_publish_draft(harness):
    harness.run_import(items="sku,status,hidden\na,draft,yes\nb,draft,yes\n")
    patch_item(harness, "a", hidden=False)
    harness.run_import(items="sku,hidden\nb,no\n")
    assert get_unavailable_ids(harness) == {"a", "b"}


def test_patch_of_hidden_false_overrides_sync(harness):
    harness.run_import(items=make_catalogue(3))
    harness.run_import(items=make_catalogue(2), sync=True)
    patch_item(harness, "p2", hidden=False)
    assert get_unavailable_ids(harness) == set()


def test_unknown_status_affects_only_its_own_row(harness):
    report = harness.run_import(
        items="sku,status\na,active\nb,draft\nc,seasonal\nd,Pending review\ne,unlisted\n"
    )
    assert get_unavailable_ids(harness) == {"b", "d", "e"}
    assert not any(item.attributes for item in harness.read_items().values())
    assert "unknown values in 1 rows, such as 'seasonal'" in str(report)

    harness.run_import(items="sku,status\nb,seasonal\n")
    assert (harness.read_items()["b"].available, harness.read_items()["b"].attributes) == (False, {})


def test_status_column_without_publication_values_is_attribute(harness):
    harness.run_import(items="sku,status\na,Ended\nb,Running\n")
    assert harness.read_items()["a"].attributes == {"status": ["Ended"]}
    assert get_unavailable_ids(harness) == set()


def test_any_status_column_can_unpublish(harness):
    harness.run_import(items="sku,published,status\na,false,active\nb,true,draft\nc,true,\nd,,active\n")
    assert get_unavailable_ids(harness) == {"a", "b"}


def test_variants_follow_status_of_parent_from_another_file(harness):
    harness.run_import(items="sku,parent,status\ntee,,active\ntee-s,tee,active\ntee-m,tee,draft\n")
    harness.run_import(items="sku,status\ntee,draft\n")
    assert get_unavailable_ids(harness) == {"tee", "tee-s", "tee-m"}
    harness.run_import(items="sku,status\ntee,active\n")
    assert get_unavailable_ids(harness) == {"tee-m"}


def test_complete_catalogue_hides_event_only_items_until_it_lists_them(database_harness):
    report = database_harness.run_import(make_views(["p0", "typo"]), make_catalogue(20))
    assert "1 ids that events name and the catalogue lacks: typo" in str(report)
    for index in range(3):
        post_view(database_harness, f"posted{index}")
    assert get_unavailable_ids(database_harness) == {"typo", "posted0", "posted1", "posted2"}

    database_harness.run_import(items="sku\ntypo\n")
    patch_item(database_harness, "posted0", title="New")
    assert get_unavailable_ids(database_harness) == {"posted1", "posted2"}


@pytest.mark.parametrize("catalogue_size", [0, 1, 50, 90])
@pytest.mark.parametrize("events_first", [False, True])
def test_partial_catalogue_hides_nothing(harness, catalogue_size, events_first):
    imports = [{"interactions": make_views(f"p{index}" for index in range(100))}]
    imports += [{"items": make_catalogue(catalogue_size)}] if catalogue_size else []
    for files in imports if events_first else reversed(imports):
        harness.run_import(**files)
    post_view(harness, "new")
    assert get_unavailable_ids(harness) == set()


def test_workers_read_items_that_become_visible_when_catalogue_proves_partial(database, settings):
    put_items(database, [(f"p{index}", {}) for index in range(8)])
    write_events(database, settings, [[Event("ann", "first")]])
    before = read_changes(database, 0)
    assert [item.item_id for item in before.items if not item.available] == ["first"]

    write_events(database, settings, [[Event("ann", "second"), Event("ann", "third")]])
    changed_items = read_changes(database, before.revision).items
    assert {item.item_id: item.available for item in changed_items} == {
        "first": True,
        "second": True,
        "third": True,
    }


def test_graph_file_is_not_a_catalogue(harness):
    triples = "item_id,relation,tail\n" + "".join(f"p{index},genre,War\n" for index in range(30))
    harness.run_import(make_views(["p0", "p30"]), triples=triples)
    assert get_unavailable_ids(harness) == set()


ORDERS = """order,customer,sku,description
1,ann,1001,Oak tray
1,ann,1002,Baby carriage
1,ann,1003,Postage stamp album
1,ann,SHP,Royal Mail postage
2,bob,1004,Manual
2,bob,ADJ,Manual
2,bob,1005,Shipping & handling
"""


def test_charges_in_order_file_are_hidden_and_reported(database_harness):
    report = database_harness.run_import(ORDERS)
    assert get_unavailable_ids(database_harness) == {"SHP", "ADJ", "1005"}
    assert "3 charges that are not products: SHP (Royal Mail postage), ADJ (Manual), 1005" in str(report)
    assert len(database_harness.read_events()) == 7


def test_items_file_or_api_overrides_charge_detection_permanently(harness):
    harness.run_import(ORDERS)
    harness.run_import(items="sku\nADJ\n")
    patch_item(harness, "SHP", hidden=False)
    harness.run_import(ORDERS)
    assert get_unavailable_ids(harness) == {"1005"}


def test_views_are_not_searched_for_charges(harness):
    harness.run_import("user,item,title\nann,1,Shipping\n")
    assert get_unavailable_ids(harness) == set()


@pytest.mark.parametrize(
    ("titles", "expected_ids"),
    [
        ({"A-1": None, "POST": None, "shipping-fee": None}, {"POST", "shipping-fee"}),
        ({"10": "Mug", "11": "Bank charges", "X9": "Carriage"}, {"11", "X9"}),
        ({"10": "Mug", "11": "Special Delivery", "12": "Service Manual", "13": "adjustment"}, set()),
        ({"mug": "Mug", "carriage": "Carriage", "2-seat-baby-carriage": "2-seat baby carriage"}, set()),
        ({"10": "Mug", "GIFT": "Gift voucher", "BOX": "Shipping box", "CHG": "Phone charger"}, set()),
    ],
)
def test_charge_detection_needs_unambiguous_label_or_atypical_id(titles, expected_ids):
    assert find_non_products(titles) == expected_ids


@pytest.mark.parametrize("title", ["Jug", '"Jug, large"', '"Jug,\nlarge"'])
def test_file_truncated_inside_last_row_is_rejected(harness, title):
    complete_file = f"sku,title,brand,stock\na,Mug,Alder,2\nb,{title},Birchwood,0"
    harness.run_import(items=complete_file)
    truncated_file = complete_file.removesuffix("wood,0")
    assert "line 3: the row has 3 of 4 cells and no line end" in harness.expect_error(items=truncated_file)

    harness.run_import(items=truncated_file, skip_bad_rows=True)
    item = harness.read_items()["b"]
    assert (item.attributes, item.available) == ({"brand": ["Birchwood"]}, False)


def test_events_file_truncated_inside_item_id_is_rejected(harness):
    assert "probably truncated" in harness.expect_error("user,item,time\nann,1234,2024-01-01\nbob,12")
