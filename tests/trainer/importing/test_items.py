import pytest

from kgserve.store.database import open_database
from kgserve.store.items import patch_items

PRICES = "sku,price\n" + "".join(f"p{n},{n}0\n" for n in range(1, 11))


def patch_item(harness, item_id, **fields):
    with open_database(harness.settings) as database:
        patch_items(database, [(item_id, fields)])


def get_available_ids(harness):
    return {item_id for item_id, item in harness.read_items().items() if item.available}


def test_item_columns_become_attributes(database_harness):
    report = database_harness.run_import(
        items="id,Category,Shop Name\n1,Drama|Comedy,North\n2,Drama,South\n3,,\n"
    )
    assert {
        item_id: {relation: set(names) for relation, names in item.attributes.items()}
        for item_id, item in database_harness.read_items().items()
    } == {
        "1": {"category": {"Comedy", "Drama"}, "shop_name": {"North"}},
        "2": {"category": {"Drama"}, "shop_name": {"South"}},
        "3": {},
    }
    assert "66.7% of the items" in str(report)


def test_report_has_each_column_treatment_and_a_flag_overrides_it(harness):
    header = (
        "SKU,Name,Parent,Brand,Tags,Blurb,Ref,Photo,Added,Weight,Aisle ID,Market,Cost,Unit Price,Qty,Spare\n"
    )
    long_text = "A long text that goes on about item {n} for quite some time"
    row = (
        's{n},Item {n},g{half},B{half},"red, t{half}",'
        + long_text
        + ",X-{n},https://example.com/{n},2024-01-01,{n}.5,{half},UK|FR,1,${n}.99,{n},\n"
    )
    text = header + "".join(row.format(n=n, half=n // 2) for n in range(30))
    usages = {
        name: usage.split(",")[0] for name, usage in harness.run_import(items=text).files[0].columns.items()
    }
    assert list(usages.values()) == [
        *("item_id", "title", "group", "attribute brand", "attribute tags", "not used: free text"),
        *(
            "not used: unique codes",
            "not used: links",
            "not used: dates",
            "property weight",
            "attribute aisle_id",
        ),
        *("property market", "not used: bookkeeping", "property price", "stock", "not used: empty"),
    ]
    item = harness.read_items()["s3"]
    assert (item.title, item.group, item.attributes["tags"]) == ("Item 3", "g1", ["red", "t1"])
    assert item.properties == {"price": 3.99, "stock": 3, "weight": 3.5, "market": ["UK", "FR"]}
    assert set(item.attributes) == {"brand", "tags", "aisle_id", "price_band", "weight_band"}

    harness.run_import(items=text, column=["attribute=Ref", "property=cost"])
    assert (harness.read_items()["s3"].attributes["ref"], harness.read_items()["s3"].properties["cost"]) == (
        ["X-3"],
        1,
    )


def test_import_changes_only_its_columns_and_never_unhides(database_harness):
    text = "sku,title,brand,colour,stock\na,Mug,Acme,red,5\n"
    database_harness.run_import(items=text)
    patch_item(database_harness, "a", hidden=True)
    assert database_harness.run_import(items=text).counts.changed_items == 0
    database_harness.run_import(items="sku,colour,stock\na,,2\n")
    item = database_harness.read_items()["a"]
    assert (item.title, item.attributes, item.properties, item.hidden) == (
        "Mug",
        {"brand": ["Acme"]},
        {"stock": 2},
        True,
    )


def test_band_edges_stay_fixed_until_reband(harness):
    def read_bands():
        return [harness.read_items()[item_id].attributes["price_band"] for item_id in ("p1", "p3", "p10")]

    harness.run_import(items=PRICES)
    assert read_bands() == [["price under 30"], ["price 30 to 50"], ["price 90 and over"]]
    nightly = "sku,price\np1,1000\np3,49.99\np10,2000\n"
    harness.run_import(items=nightly)
    assert read_bands() == [["price 90 and over"], ["price 30 to 50"], ["price 90 and over"]]
    harness.run_import(items=nightly, reband=True)
    assert read_bands()[1] == ["price 49.99 to 60"]


def test_treatment_of_the_first_import_is_reused(harness):
    harness.run_import(items="sku,line\na,L1\nb,L1\n")
    harness.run_import(items="sku,line\na,L2\nb,L3\n")
    assert harness.read_items()["b"].attributes == {"line": ["L3"]}


@pytest.mark.parametrize(
    "text",
    [
        "sku,Inventory\na,3\nb,0\nc,\nd,-1\n",
        "sku,availability\na,in stock\nb,out_of_stock\nc,preorder\nd,Sold out\n",
        "sku,In stock?,Stock\na,1,\nb,0,\nc,1,4\nd,no,4\n",
    ],
)
def test_out_of_stock_item_is_unavailable_and_stock_is_not_an_attribute(harness, text):
    harness.run_import(items=text)
    assert get_available_ids(harness) == {"a", "c"}
    assert not any(item.attributes for item in harness.read_items().values())


def test_status_column_hides_drafts_and_unhides_only_those(harness):
    harness.run_import(items="sku,status\na,active\nb,draft\nc,active\n")
    patch_item(harness, "c", hidden=True)
    assert get_available_ids(harness) == {"a"}
    harness.run_import(items="sku,status\na,active\nb,active\nc,active\n")
    assert get_available_ids(harness) == {"a", "b"}


def test_sync_hides_missing_items_and_refuses_mass_removal(database_harness):
    database_harness.run_import("order,user,sku\n1,ann,p1\n1,ann,POST\n", PRICES, sync=True)
    assert "POST" not in get_available_ids(database_harness)
    assert "--allow-mass-removal" in database_harness.expect_error(items="sku\np1\n", sync=True)
    database_harness.run_import(items="sku\np1\n", sync=True, allow_mass_removal=True)
    assert get_available_ids(database_harness) == {"p1"}
    database_harness.run_import(items=PRICES, sync=True)
    assert len(get_available_ids(database_harness)) == 10
    assert "--items" in database_harness.expect_error("user,item\nann,p1\n", sync=True)


def test_sync_is_refused_if_a_row_was_skipped(harness):
    harness.run_import(items=PRICES)
    text = PRICES.replace("p1,10", "p1,call us")
    assert "rows are bad" in harness.expect_error(items=text, sync=True, skip_bad_rows=True)


def test_invalid_price_error_names_its_cell(harness):
    assert "line 3, column price: 'call us' is not a number" in harness.expect_error(
        items="sku,price\na,1\nb,call us\n"
    )


def test_variants_inherit_title_and_status_from_their_parent(harness):
    harness.run_import(
        items="sku,parent id,name,status\ntee,0,Tee,draft\ntee-s,tee,,\ncap,0,Cap,active\nmug,0,,\n"
    )
    assert [(item.group, item.title, not item.available) for item in harness.read_items().values()] == [
        ("tee", "Tee", True),
        ("tee", "Tee", True),
        (None, "Cap", False),
        (None, None, False),
    ]


def test_group_column_with_large_groups_needs_a_flag(harness):
    text = "sku,Group\n" + "".join(f"p{n},{'Toys' if n % 2 else 'Tools'}\n" for n in range(100))
    assert "100 items the variants of 2 products" in harness.expect_error(items=text)
    harness.run_import(items=text, column=["attribute=Group"])
    assert (harness.read_items()["p1"].group, harness.read_items()["p1"].attributes) == (
        None,
        {"group": ["Toys"]},
    )


def test_item_id_column_is_the_one_shared_with_the_events(harness):
    harness.run_import("user,product_id\nann,1\n", "id,sku,brand\n1,A-1,Acme\n")
    assert [(item_id, item.attributes) for item_id, item in harness.read_items().items()] == [
        ("1", {"brand": ["Acme"]})
    ]


def test_row_of_totals_is_a_bad_row(harness):
    assert "line 12, column sku: 'Total' begins a row of totals" in harness.expect_error(
        items=PRICES + "Total,550\n"
    )


@pytest.mark.parametrize("comment", ["```", "Exported on 3 May", "*** end ***"])
def test_comment_below_the_rows_is_a_bad_row(harness, comment):
    assert f"line 12, column sku: '{comment}' is the row's only cell" in harness.expect_error(
        items=f"{PRICES}{comment}\n"
    )


def test_row_with_only_a_typical_id_is_an_item(harness):
    harness.run_import(items="sku,brand\nred mug,Alder\nblue mug,\n")
    harness.run_import(items="sku,brand\nA-1,Alder\nA-2\n")
    assert list(harness.read_items()) == ["red mug", "blue mug", "A-1", "A-2"]


def test_prices_with_currencies_and_thousands_marks_are_read(harness):
    harness.run_import(items="sku;price\na;1.234,50 €\nb;12,5\nc;1 000\nd;n/a\ne;9.99 USD\n")
    assert [item.properties.get("price") for item in harness.read_items().values()] == [
        1234.5,
        12.5,
        1000,
        None,
        9.99,
    ]


def test_attributes_of_repeated_item_rows_are_united(harness):
    report = harness.run_import(items="sku,genre,title\na,War,Old\na,Drama,New\n")
    assert (harness.read_items()["a"].attributes, harness.read_items()["a"].title) == (
        {"genre": ["Drama", "War"]},
        "New",
    )
    assert "1 rows repeat an item" in str(report)
