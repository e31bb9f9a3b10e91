import pytest

OLD_HEADER = (
    "Handle,Title,Body (HTML),Vendor,Tags,Published,Option1 Name,Option1 Value,Variant SKU,Variant Grams,"
    "Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,Variant Price,Image Src,"
    "Variant Image,Status\n"
)
NEW_HEADER = (
    "URL handle,Title,Description,Vendor,Tags,Published on online store,Option1 name,Option1 value,SKU,"
    "Weight value (grams),Inventory tracker,Inventory quantity,Continue selling when out of stock,Price,"
    "Product image URL,Variant image URL,Status\n"
)
PRODUCTS = """\
scarf,Scarf,<p>Soft &amp; <b>warm</b></p>,Loom,"wool, winter",TRUE,Colour,Red,\
SC-R,90,shopify,0,DENY,30.00,1.jpg,,Active
scarf,,,,,,,Teal,'0042,90,shopify,6,DENY,32.00,2.jpg,teal.jpg,
scarf,,,,,,,,,,,,,,3.jpg,,
ring,Ring,,Forge,gold,true,Size,5,,4,shopify,2,deny,80.00,,,active
ring,,,,,,,6,,4,shopify,3,deny,75.00,,,
ring,,,,,,,7,,4,shopify,-1,deny,90.00,,,
ebook,Guide,,Loom,,true,Title,Default Title,PDF,0,,0,deny,5.00,,,active
kiln,Kiln,,Forge,,true,Title,Default Title,KILN,0,shopify,-2,continue,900.00,,,active
a,A,,Loom,,true,Size,S,DRAFT-S,0,shopify,1,deny,1.00,,,draft
a,,,,,,,M,DRAFT-M,0,shopify,1,deny,1.00,,,
b,B,,Loom,,true,Title,Default Title,ARCHIVED,0,shopify,1,deny,1.00,,,archived
c,C,,Loom,,true,Title,Default Title,UNLISTED,0,shopify,1,deny,1.00,,,unlisted
d,D,,Loom,,false,Title,Default Title,OFFLINE,0,shopify,1,deny,1.00,,,active
"""
ORDERS = """\
Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Cancelled at,Id
#1,ann@shop.example,paid,2025-02-01 10:00:00 +0100,2,Scarf - Red,SC-R,,71
#1,ann@shop.example,,2025-02-01 10:00:00 +0100,1,Ring - 6,,,
#1,ann@shop.example,,2025-02-01 10:00:00 +0100,1,Engraving,,,
#2,bo@shop.example,paid,2025-02-02 10:00:00 +0100,1,Guide,PDF,2025-02-03 10:00:00 +0100,72
#2,bo@shop.example,,2025-02-02 10:00:00 +0100,1,Kiln,KILN,,
#3,cy@shop.example,voided,2025-02-04 10:00:00 +0100,1,Guide,PDF,,73
#4,,partially_refunded,2025-02-05 10:00:00 +0100,1,Kiln,KILN,,74
"""


@pytest.mark.parametrize("header", [OLD_HEADER, NEW_HEADER])
def test_products_follow_status_and_inventory_conventions(harness, header):
    report = harness.run_import(items=header + PRODUCTS, sync=True)
    assert harness.read_available_ids() == {"0042", "ring", "PDF", "KILN"}
    assert report.files[0].left_out == {"only adds an image": 1, "merged into another variant": 2}
    assert "Shopify products" in str(report)


@pytest.mark.parametrize("header", [OLD_HEADER, NEW_HEADER])
def test_variant_inherits_product_columns(harness, header):
    harness.run_import(items=header + PRODUCTS)
    items = harness.read_items()
    variant = items["0042"]
    del variant.attributes["price_band"]
    assert variant.attributes == {"vendor": ["Loom"], "tags": ["wool", "winter"], "colour": ["Teal"]}
    assert (variant.title, variant.group, variant.description) == ("Scarf", "scarf", "Soft & warm")
    assert (variant.image, items["SC-R"].image) == ("teal.jpg", "1.jpg")
    assert variant.properties == {"price": 32, "stock": 6}


def test_variants_without_sku_are_one_item_with_total_stock_and_lowest_price(harness):
    harness.run_import(items=OLD_HEADER + PRODUCTS)
    ring = harness.read_items()["ring"]
    assert (ring.properties, ring.attributes["size"]) == ({"price": 75, "stock": 5}, ["5", "6", "7"])


def test_column_flag_overrides_item_id(harness):
    harness.run_import(items=OLD_HEADER + PRODUCTS, column=["item_id=Handle"])
    assert harness.read_available_ids() == {"scarf", "ring", "ebook", "kiln"}


def test_export_without_quantities_keeps_stock_from_inventory_export(harness):
    harness.run_import(
        items="Handle,Title,SKU,Location,Available,On hand\n"
        "cup,Cup,CUP,North,2,3\ncup,Cup,CUP,South,4,4\n"
        "jar,Jar,JAR,North,0,1\njar,Jar,JAR,South,not stocked,0\n"
    )
    harness.run_import(
        items="Handle,Variant SKU,Variant Inventory Tracker\ncup,CUP,shopify\njar,JAR,shopify\n"
    )
    assert [item.properties["stock"] for item in harness.read_items().values()] == [6, 0]


def test_metafields_and_added_columns_are_attributes(harness):
    harness.run_import(
        items="Handle,Variant SKU,Fabric (product.metafields.shopify.fabric),Season,Repeatable\n"
        "tee,T1,cotton; linen,Summer,yes\ntee,T2,,,\n"
    )
    variant = harness.read_items()["T2"]
    assert variant.attributes == {"fabric": ["cotton", "linen"], "season": ["Summer"]}
    assert variant.repeatable


def test_orders_leave_out_cancelled_orders_and_match_lines_without_sku_by_title(harness):
    report = harness.run_import(ORDERS, OLD_HEADER + PRODUCTS)
    assert harness.read_events("order_id", "item_id", "type") == [
        ("#1", "SC-R", "purchase"),
        ("#1", "ring", "purchase"),
        ("#4", "KILN", "purchase"),
    ]
    assert report.files[1].left_out == {
        "cancelled, failed or refunded order": 3,
        "no SKU, and no item with the line's title": 1,
    }


def test_order_that_is_refunded_after_its_import_becomes_a_return(database_harness):
    header = "Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem sku\n"
    for status in ("paid", "refunded", "refunded"):
        database_harness.run_import(f"{header}#9,a@shop.example,{status},2025-02-01,1,PDF\n")
    assert database_harness.read_events("item_id", "type") == [("PDF", "purchase"), ("PDF", "return")]


def test_bad_cell_is_reported_with_the_line_and_header_of_the_file(harness):
    message = harness.expect_error(items=NEW_HEADER + PRODUCTS.replace("900.00", "ask"))
    assert "line 9, column Price: 'ask'" in message
