HEADER = (
    "ID,Type,SKU,Name,Published,Visibility in catalog,In stock?,Stock,Backorders allowed?,Regular price,"
    "Categories,Parent,Attribute 1 name,Attribute 1 value(s),Attribute 1 visible\n"
)
PRODUCTS = """\
1,simple,PLAIN,Plain,1,visible,1,,0,5,,,,,
2,simple,CATALOG,Catalog only,1,catalog,1,3,0,5,,,,,
3,simple,SEARCH,Search only,1,search,1,3,0,5,,,,,
4,simple,HIDDEN,Hidden,1,hidden,1,3,0,5,,,,,
5,simple,PRIVATE,Private,0,visible,1,3,0,5,,,,,
6,simple,DRAFT,Draft,'-1,visible,1,3,0,5,,,,,
7,simple,PENDING,Pending,2,visible,1,3,0,5,,,,,
8,simple,SOLD,Sold out,1,visible,0,,0,5,,,,,
9,simple,BACK,Backorder,1,visible,backorder,'-4,notify,5,,,,,
10,variable,,Coat,1,visible,1,7,0,,"Wear > Coats, Rain\\, wind",,Size,"S, M",1
11,variation,COAT-S,Coat - S,1,visible,0,0,0,40,,id:10,Size,S,
12,"variation, virtual",,Coat - M,1,visible,1,parent,0,60,,id:10,Size,M,
13,variable,BOOT,Boot,1,visible,1,,0,,,,,,
14,variation,BOOT-9,Boot - 9,0,visible,1,2,0,70,,id:13,,,
15,variable,VEST,Vest,1,hidden,1,,0,,,,,,
16,variation,VEST-L,Vest - L,1,visible,1,2,0,20,,VEST,,,
"""


def test_status_visibility_and_stock_decide_availability(harness):
    report = harness.run_import(items=HEADER + PRODUCTS)
    assert harness.read_available_ids() == {"PLAIN", "CATALOG", "BACK", "10", "12"}
    assert "WooCommerce" in str(report)


def test_variation_inherits_from_parent_and_parent_has_lowest_available_price(harness):
    harness.run_import(items=HEADER + PRODUCTS)
    items = harness.read_items()
    variation = items["12"]
    del variation.attributes["price_band"]
    assert variation.attributes == {"categories": ["Wear > Coats", "Rain, wind"], "size": ["M"]}
    assert (variation.group, variation.properties) == ("10", {"price": 60, "stock": 7})
    assert items["10"].properties["price"] == 60
    assert items["BOOT-9"].group == "BOOT"


def test_sale_price_applies_only_within_its_dates(harness):
    harness.run_import(
        items="SKU,Type,Published,Regular price,Sale price,Date sale price starts,Date sale price ends\n"
        "none,simple,1,10,,,\nopen,simple,1,10,8,,\nended,simple,1,10,8,,2020-01-31 23:59:59\n"
        "running,simple,1,10,8,2020-01-01 0:00:00,2199-01-01\nplanned,simple,1,10,8,2198-01-01,\n"
    )
    prices = {item_id: item.properties["price"] for item_id, item in harness.read_items().items()}
    assert prices == {"none": 10, "open": 8, "ended": 10, "running": 8, "planned": 10}


def test_parents_follow_the_id_column_that_a_flag_names(harness):
    harness.run_import(items=HEADER + PRODUCTS, column=["item_id=ID"])
    assert harness.read_available_ids() == {"1", "2", "9", "10", "12"}
    assert harness.read_items()["16"].group == "15"
