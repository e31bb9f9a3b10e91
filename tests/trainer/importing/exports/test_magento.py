PRODUCTS = """\
sku,store_view_code,product_type,categories,name,product_online,visibility,price,additional_attributes,qty,\
out_of_stock_qty,allow_backorders,is_in_stock,manage_stock,use_config_manage_stock,configurable_variations
J-S,,simple,,Jacket S,1,Not Visible Individually,50,"size=S,has_options=0",0.0000,0,0,0,0,1,
J-M,,simple,,Jacket M,1,Not Visible Individually,55,size=M,4.0000,0,0,1,0,1,
J,,configurable,"Default Category/Men/Coats,Default Category/Sale,Default Category",Jacket,1,\
"Catalog, Search",,"material=Wool|Silk,fit=Loose, long",0.0000,0,0,1,0,1,"sku=J-S,size=S|sku=J-M,size=M"
J,german,configurable,,Jacke,2,,,,,,,,,,
K-S,,simple,,Kilt S,1,Not Visible Individually,50,,9,0,0,1,1,0,
K-M,,simple,,Kilt M,1,Catalog,50,,9,0,0,1,1,0,
K,,configurable,,Kilt,2,Catalog,,,0,0,0,1,1,0,"sku=K-S,size=S|sku=K-M,size=M"
PART,,simple,,Part,1,Not Visible Individually,1,,9,0,0,1,1,0,
SEARCH,,simple,,Search only,1,Search,1,,9,0,0,1,1,0,
KIT,,bundle,,Kit,1,Catalog,,,0,0,0,1,1,0,
UNTRACKED,,virtual,,Course,1,Catalog,1,,0,0,0,0,0,0,
BACKORDER,,simple,,Backorder,1,Catalog,1,,-3,0,2,1,1,0,
RESERVE,,simple,,Reserve,1,Catalog,1,,2,2,0,1,1,0,
FLAGGED,,simple,,Flagged,1,Catalog,1,,5,0,0,0,1,0,
"""


def test_status_visibility_and_stock_decide_availability(harness):
    report = harness.run_import(items=PRODUCTS)
    assert harness.read_available_ids() == {"J", "J-M", "K-M", "KIT", "UNTRACKED", "BACKORDER"}
    assert report.files[0].left_out == {"values for one store view": 1}


def test_child_inherits_from_configurable_product(harness):
    harness.run_import(items=PRODUCTS)
    items = harness.read_items()
    child = items["J-M"]
    del child.attributes["price_band"]
    assert child.attributes == {
        "categories": ["Men > Coats", "Sale"],
        "size": ["M"],
        "material": ["Wool", "Silk"],
        "fit": ["Loose, long"],
    }
    assert (child.group, child.properties) == ("J", {"price": 55, "stock": 4})
    assert (items["J"].title, items["J"].properties) == ("Jacket", {"price": 55})
