"""Shopify's product, inventory and order exports. Declared names are the older headers."""

import re

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.export_frame import ExportFrame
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
from kgserve.trainer.importing.exports.order_steps import ResolveItemTitles
from kgserve.trainer.importing.exports.steps import (
    Derive,
    Inherit,
    MergeRows,
    SkipRows,
    SkipRowsWithout,
    Unescape,
    Unpublish,
    Update,
)
from kgserve.trainer.importing.mapping import TableKind, Treatment

# The export for spreadsheets writes the SKU 0042 as '0042.
_UNESCAPE_DIGITS = Unescape(r"^'([0-9][0-9.]*)$")
_QUANTITY = "Variant Inventory Qty"
_VARIANT_COLUMNS = (
    r"variant.*|sku|barcodes?|option[0-9]value|price.*|compareatprice.*|inventory.*|continueselling.*"
    r"|imagesrc|productimageurl"
)
_has_no_variant = pl.all_horizontal(
    pl.col(name).is_null() for name in ("Title", "Option1 Value", "Variant SKU", "Variant Price", _QUANTITY)
)
_first_image = pl.col("Image Src").drop_nulls().first().over(pl.coalesce("Handle", "Title"))
_is_oversold = is_one_of("Variant Inventory Policy", "continue", *TRUE_VALUES) & (
    parse_number(pl.col(_QUANTITY)) <= 0
)
_is_cancelled = (
    pl.col("Cancelled at").is_not_null()
    | is_one_of("Financial Status", "refunded", "voided", "expired")
    | is_one_of("Lineitem fulfillment status", "restocked")
)


class RenameMetafields:
    """Rename `Color (product.metafields.shopify.color-pattern)` to `Color`, and split its list."""

    def apply(self, frame: ExportFrame) -> None:
        for column in frame.columns:
            if not (match := re.fullmatch(r"(.+?)\s*\(product\.metafields\.([\w-]+)\..*\)", column)):
                continue
            label, namespace = match.groups()
            if namespace.startswith(("shopify--", "mm-google-shopping")):  # settings of Shopify's own apps
                continue
            name = f"{label} metafield" if frame.find_column(label) else label
            if frame.find_column(name) is None:
                frame.rows = frame.rows.rename({column: name})
                if namespace == "shopify":
                    frame.set_column(name, frame.evaluate(split_list(pl.col(name), ";")))
                    frame.treatments[name] = Treatment.ATTRIBUTE


PRODUCTS = ExportFormat(
    name="shopify",
    title="Shopify products",
    kind=TableKind.ITEMS,
    signatures=[
        *(
            match_columns("Handle", column)
            for column in ("Variant SKU", "Variant Price", "Body (HTML)", "Option1 Value", "Image Src")
        ),
        match_columns("URL handle", "Title"),
    ],
    aliases={
        "Handle": ["URL handle"],
        "Body (HTML)": ["Description"],
        "Published": ["Published on online store"],
        "Type": ["Custom Product Type"],
        "Product Category": ["Standardized Product Type", "Standard Product Type"],
        "Variant SKU": ["SKU"],
        "Variant Price": ["Price"],
        "Variant Inventory Tracker": ["Inventory tracker"],
        _QUANTITY: ["Inventory quantity"],
        "Variant Inventory Policy": ["Continue selling when out of stock"],
        "Image Src": ["Product image URL"],
        "Variant Image": ["Variant image URL"],
    },
    defaults={"Variant Inventory Tracker": "shopify"},
    steps=[
        _UNESCAPE_DIGITS,
        Update(
            {
                "Image Src": pl.coalesce("Variant Image", _first_image),
                "Body (HTML)": strip_html(pl.col("Body (HTML)")),
            }
        ),
        SkipRows("only adds an image", _has_no_variant & ~pl.col("Handle").is_first_distinct()),
        Inherit(pl.col("Handle"), excluded_pattern=_VARIANT_COLUMNS),
        PivotNumberedPairs("Option{} Name", "Option{} Value", placeholder_value="Default Title"),
        RenameMetafields(),
        Update(
            {
                "Tags": split_list(pl.col("Tags"), ","),
                _QUANTITY: compute_stock(
                    _QUANTITY,
                    is_sold_out=pl.lit(False),
                    is_unlimited=pl.col("Variant Inventory Tracker").is_null() | _is_oversold,
                ),
            }
        ),
        Derive({"Variant SKU": pl.coalesce("Variant SKU", "Handle")}),
        Unpublish(is_other_than("Status", "active") | is_other_than("Published", *TRUE_VALUES)),
        MergeRows("Variant SKU", "merged into another variant", stock=_QUANTITY, price="Variant Price"),
    ],
    roles={
        "item_id": "Variant SKU",
        "group": "Handle",
        "title": "Title",
        "description": "Body (HTML)",
        "image": "Image Src",
        "price": "Variant Price",
        "stock": _QUANTITY,
    },
    treatments=dict.fromkeys(
        ["Vendor", "Type", "Product Category", "Tags", "Collection"], Treatment.ATTRIBUTE
    ),
    ignored_pattern=(
        r"variant.*|option[0-9].*|image.*|seo.*|googleshopping.*|included.*|price.+|compareatprice.*|cost.*"
        r"|unitprice.*|packedproduct.*|weight(value|unit).*|barcodes?|chargetax|taxcode|requiresshipping"
        r"|fulfillmentservice|giftcard|.*productmetafields.*"
    ),
)

INVENTORY = ExportFormat(
    name="shopify",
    title="Shopify inventory",
    kind=TableKind.ITEMS,
    signatures=[
        match_columns("Handle", "SKU", "Location", column)
        for column in ("Available", "Available (not editable)")
    ],
    aliases={"Available": ["Available (not editable)"]},
    steps=[
        _UNESCAPE_DIGITS,
        Derive({"SKU": pl.coalesce("SKU", "Handle")}),
        Update({"Available": pl.col("Available").str.replace(r"(?i)^not stocked$", "0")}),
        MergeRows("SKU", "added to another location's stock", stock="Available", price="Price"),
    ],
    roles={"item_id": "SKU", "group": "Handle", "title": "Title", "stock": "Available"},
    ignored_pattern=".*",
)

ORDERS = ExportFormat(
    name="shopify",
    title="Shopify orders",
    kind=TableKind.INTERACTIONS,
    signatures=[match_columns("Name", "Lineitem quantity"), match_columns("Name", "Lineitem sku")],
    aliases={"Cancelled at": ["Canceled at"]},
    reads_whole_table=True,
    steps=[
        _UNESCAPE_DIGITS,
        Inherit(pl.col("Name"), excluded_pattern="lineitem.*"),
        ResolveItemTitles("Lineitem sku", "Lineitem name"),
        Derive({"is cancelled": _is_cancelled}),
        SkipRowsWithout("item_id", "Lineitem sku", "no SKU, and no item with the line's title"),
    ],
    roles={
        "user_id": "Email",
        "order_id": "Name",
        "item_id": "Lineitem sku",
        "title": "Lineitem name",
        "quantity": "Lineitem quantity",
        "timestamp": "Created at",
        "status": None,
        "cancelled": "is cancelled",
    },
    default_event_type="purchase",
)
