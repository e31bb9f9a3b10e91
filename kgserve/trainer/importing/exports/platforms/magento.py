"""The product export of Magento 2 and Adobe Commerce."""

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.expressions import (
    TRUE_VALUES,
    compute_stock,
    is_one_of,
    is_other_than,
    is_true,
    parse_number,
    split_list,
    strip_html,
)
from kgserve.trainer.importing.exports.nested_steps import PivotAssignments
from kgserve.trainer.importing.exports.steps import (
    ApplySalePrice,
    Derive,
    Inherit,
    SkipRows,
    Unpublish,
    Update,
)
from kgserve.trainer.importing.exports.variant_steps import AssignParents, SummarizeVariants
from kgserve.trainer.importing.mapping import TableKind, Treatment

# A row with a store view only overrides values of the default row, if the SKU has one.
_is_default_view = pl.col("store_view_code").is_null()
_is_store_view_row = ~_is_default_view & (
    _is_default_view.any().over("sku") | ~pl.col("sku").is_first_distinct()
)
_variant_skus = (
    pl.col("configurable_variations")
    .str.extract_all(r"(?:^|[|,])\s*sku=[^,|]+")
    .list.eval(pl.element().str.extract(r"sku=(.*)").str.strip_chars(' "'))
)
# Every path starts with the store's root category, which says nothing about the product.
_categories = split_list(pl.col("categories").str.replace_all("|", ",", literal=True), ",").list.eval(
    split_list(pl.element(), "/").list.slice(1).list.join(" > ").replace("", None).drop_nulls()
)
_is_enabled = ~is_other_than("product_online", "enabled", *TRUE_VALUES)
_is_listed = ~is_one_of("visibility", "not visible individually", "search", "1", "3")
_is_parent = pl.col("parent_sku").is_null()
_has_listed_parent = (_is_enabled & _is_listed & _is_parent).any().over(pl.coalesce("parent_sku", "sku"))
_is_managed = is_true("use_config_manage_stock") | ~is_one_of("manage_stock", "0", "false", "no")
# The `qty` of these types is always 0: their stock is that of their parts.
_is_composite = is_one_of("product_type", "configurable", "bundle", "grouped")
_has_backorders = is_one_of("allow_backorders", "2", *TRUE_VALUES)
_is_depleted = parse_number(pl.col("qty")) <= parse_number(pl.col("out_of_stock_qty")).fill_null(0).clip(0)

PRODUCTS = ExportFormat(
    name="magento",
    title="Magento products",
    kind=TableKind.ITEMS,
    signatures=[
        match_columns("sku", column)
        for column in ("attribute_set_code", "store_view_code", "product_online", "configurable_variations")
    ],
    steps=[
        SkipRows("values for one store view", _is_store_view_row),
        AssignParents("sku", _variant_skus, "parent_sku"),
        Update(
            {
                # A product that is listed by itself stays on sale when its parent is not.
                "parent_sku": pl.when(_has_listed_parent | ~_is_listed | pl.col("visibility").is_null()).then(
                    "parent_sku"
                ),
                "categories": pl.when(_categories.list.len() > 0).then(_categories),
                "product_websites": split_list(pl.col("product_websites"), ","),
            }
        ),
        ApplySalePrice("price", "special_price", "special_price_from_date", "special_price_to_date"),
        PivotAssignments("additional_attributes"),
        Derive({"description": strip_html(pl.coalesce("description", "short_description"))}),
        Inherit(
            pl.coalesce("parent_sku", "sku"),
            excluded_pattern=".*(sku|qty|stock|backorders)|productonline|visibility|producttype",
            is_parent=_is_parent,
        ),
        Derive(
            {
                "qty": compute_stock(
                    "qty",
                    is_sold_out=_is_managed
                    & (
                        is_one_of("is_in_stock", "0", "false", "no")
                        | (_is_depleted & ~_has_backorders & ~_is_composite)
                    ),
                    is_unlimited=~_is_managed | _is_composite | _is_depleted,
                ),
            }
        ),
        Unpublish(~_is_enabled | (~_is_listed & _is_parent)),
        SummarizeVariants(item_id="sku", parent_id="parent_sku", stock="qty", price="price"),
    ],
    roles={
        "item_id": "sku",
        "group": "parent_sku",
        "title": "name",
        "description": "description",
        "image": "base_image",
        "price": "price",
        "stock": "qty",
        "availability": None,
    },
    treatments={"categories": Treatment.ATTRIBUTE, "product_websites": Treatment.PROPERTY},
    ignored_pattern=(
        r"attributesetcode|weight|taxclassname|url(key|path)|saverewriteshistory|meta(title|keywords?|description)"
        r"|.*image(s|labels?)?|hidefromproductpage|(created|updated)at|new(from|to)date|.*options(in|container)?"
        r"|(map|msrp)(price|enabled|display.*)|gift(message|wrapping|card).*|custom(design|layout).*|pagelayout"
        r"|useconfig.*|.*qty.*|notifyonstockbelow|isdecimaldivided|websiteid|deferredstockupdate|isreturnable"
        r"|(related|crosssell|upsell|associated)(skus|position)|bundle.*|configurable.*|downloadable.*"
        r"|specialprice.*|links(purchasedseparately|title)|samplestitle|shipmenttype|(price|sku|weight)(type|view)"
    ),
)
