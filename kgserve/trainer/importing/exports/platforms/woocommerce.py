"""The product export that is built into WooCommerce."""

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.expressions import (
    TRUE_VALUES,
    compute_stock,
    is_one_of,
    is_other_than,
    parse_number,
    split_list,
    strip_html,
)
from kgserve.trainer.importing.exports.nested_steps import PivotNumberedPairs
from kgserve.trainer.importing.exports.steps import (
    ApplySalePrice,
    Derive,
    Inherit,
    SkipRows,
    Unescape,
    Unpublish,
    Update,
)
from kgserve.trainer.importing.exports.variant_steps import SummarizeVariants
from kgserve.trainer.importing.mapping import TableKind, Treatment

_is_variation = pl.col("Parent").is_not_null()
_is_variable = pl.col("Type").str.contains(r"(?i)\bvariable\b").fill_null(False)
_product = pl.coalesce("Parent", "SKU")
# "id:12" refers to a parent by its ID, and anything else by its SKU.
_referenced_id = pl.col("Parent").str.extract(r"^id:([0-9]+)$")
_parent_sku = pl.col("SKU").filter(~_is_variation).first().over(pl.coalesce(_referenced_id, "ID"))
_parent_stock = pl.col("Stock").filter(~_is_variation).first().over(_product)
_has_backorders = is_one_of("Backorders allowed?", "notify", *TRUE_VALUES) | is_one_of(
    "In stock?", "backorder"
)
_description = pl.coalesce("Description", "Short description").str.replace_all(r"\\+n", " ")

PRODUCTS = ExportFormat(
    name="woocommerce",
    title="WooCommerce products",
    kind=TableKind.ITEMS,
    signatures=[
        match_columns("Visibility in catalog"),
        match_columns("Backorders allowed?", "In stock?"),
        match_columns("Attribute 1 name", "Attribute 1 value(s)"),
        match_columns("Type", "Published", "Regular price"),
        match_columns("Type", "Parent", "Regular price"),
    ],
    aliases={"Visibility in catalog": ["Visibility in catalogue"]},
    steps=[
        Unescape(r"^'([-+=@])"),  # the exporter's guard against spreadsheet formulas
        Derive({"SKU": pl.coalesce("SKU", "ID")}),
        Update(
            {
                "Parent": pl.when(_referenced_id.is_null())
                .then("Parent")
                .otherwise(pl.coalesce(_parent_sku, _referenced_id)),
                "Stock": pl.when(is_one_of("Stock", "parent")).then(_parent_stock).otherwise("Stock"),
                "Images": split_list(pl.col("Images"), ",").list.first(),
                **{name: split_list(pl.col(name), ",") for name in ("Categories", "Tags", "Brands")},
            }
        ),
        SkipRows(
            "a variation whose parent is deleted",
            pl.col("Type").str.contains(r"(?i)\bvariation\b") & ~_is_variation & _is_variation.any(),
        ),
        ApplySalePrice("Regular price", "Sale price", "Date sale price starts", "Date sale price ends"),
        PivotNumberedPairs("Attribute {} name", "Attribute {} value(s)", separator=","),
        Derive({"Description": strip_html(_description)}),
        Inherit(
            _product,
            excluded_pattern="id|sku|parent|published|stock|instock|backordersallowed|.*price",
            is_parent=~_is_variation,
        ),
        Derive(
            {
                "Stock": compute_stock(
                    "Stock",
                    is_sold_out=is_one_of("In stock?", "0", "false", "no"),
                    is_unlimited=(_has_backorders | _is_variable) & (parse_number(pl.col("Stock")) <= 0),
                ),
            }
        ),
        # Published is 1; private is 0, draft -1 and pending 2. "search" means only in search results.
        Unpublish(
            is_other_than("Published", *TRUE_VALUES)
            | (is_one_of("Visibility in catalog", "hidden", "search") & ~_is_variation)
        ),
        SummarizeVariants(item_id="SKU", parent_id="Parent", stock="Stock", price="Regular price"),
    ],
    roles={
        "item_id": "SKU",
        "group": "Parent",
        "title": "Name",
        "description": "Description",
        "image": "Images",
        "url": "External URL",
        "price": "Regular price",
        "stock": "Stock",
        "availability": None,
    },
    treatments=dict.fromkeys(["Categories", "Tags", "Brands"], Treatment.ATTRIBUTE)
    | {"Is featured?": Treatment.PROPERTY},
    ignored_pattern=(
        r"id|type|gtin.*|tax(status|class)|lowstockamount|soldindividually|allowcustomerreviews|purchasenote"
        r"|(weight|length|width|height)(kg|g|lbs?|oz|m|cm|mm|in|yd)|shippingclass|download.*|groupedproducts"
        r"|upsells|crosssells|buttontext|position|costofgoods|attribute[0-9]+.*|meta.*|datesaleprice.*"
    ),
)
