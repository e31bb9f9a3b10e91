"""Google Merchant Center's product feeds. `sources.product_feed` reads the XML form into the same columns."""

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.expressions import is_one_of, split_list, strip_html
from kgserve.trainer.importing.exports.nested_steps import StripPrefix
from kgserve.trainer.importing.exports.steps import ApplySalePrice, Derive, Unpublish, Update
from kgserve.trainer.importing.mapping import TableKind, Treatment

_sale_period = pl.col("sale_price_effective_date")
_PERIOD_PATTERN = r"^([^/]+?)\s*/\s*([^/]+)$"

PRODUCTS = ExportFormat(
    name="merchant-center",
    title="Google Merchant Center feed",
    kind=TableKind.ITEMS,
    signatures=[
        match_columns("g:id"),
        match_columns("id", "image_link"),
        match_columns("id", "google_product_category"),
        match_columns("id", "link", "availability"),
    ],
    aliases={"quantity": ["sell_on_google_quantity", "quantity_to_sell_on_facebook"]},
    steps=[
        StripPrefix("g:"),
        Derive(
            {
                "sale_start": _sale_period.str.extract(_PERIOD_PATTERN, 1),
                "sale_end": _sale_period.str.extract(_PERIOD_PATTERN, 2),
            }
        ),
        Unpublish(is_one_of("pause", "all")),  # "ads" pauses only the advertising
        ApplySalePrice("price", "sale_price", "sale_start", "sale_end"),
        Update(
            {
                # An item on preorder or backorder can be bought whatever its quantity.
                "quantity": pl.when(~pl.col("availability").str.contains("(?i)order").fill_null(False)).then(
                    "quantity"
                ),
                "description": strip_html(pl.col("description")),
                "product_type": split_list(pl.col("product_type"), ","),
                **{name: split_list(pl.col(name), "/") for name in ("color", "material")},
            }
        ),
    ],
    roles={
        "item_id": "id",
        "group": "item_group_id",
        "title": "title",
        "description": "description",
        "url": "link",
        "image": "image_link",
        "price": "price",
        "stock": "quantity",
        "availability": "availability",
        "published_at": "disclosure_date",
        "expires_at": "expiration_date",
    },
    treatments=dict.fromkeys(
        ["brand", "google_product_category", "product_type", "color", "material", "pattern", "size"],
        Treatment.ATTRIBUTE,
    )
    | dict.fromkeys(["condition", "adult", *(f"custom_label_{n}" for n in range(5))], Treatment.PROPERTY),
    ignored_pattern=(
        r".*link|ads.*|gtin|mpn|identifierexists|availabilitydate|saleprice.*|.*shipping.*|shipsfromcountry|tax.*"
        r"|(min|max)(handling|transit)time|.*destination|shoppingads.*|unitpricing.*|installment.*|loyalty.*"
        r"|subscriptioncost.*|costofgoodssold|autopricingminprice|maximumretailprice|promotionid|pickup.*"
        r"|product(detail|highlight|length|width|height|weight).*|structured.*|shorttitle|size(type|system)"
        r"|certification.*|returnpolicylabel|transittimelabel|externalsellerid|guid|pubdate|updated"
    ),
)
