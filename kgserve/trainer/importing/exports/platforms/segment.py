"""Segment's track calls with the names of its e-commerce specification, as raw JSON or warehouse tables."""

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.nested_steps import ExplodeObjects
from kgserve.trainer.importing.exports.steps import Derive, SkipRows, SkipRowsWithout
from kgserve.trainer.importing.mapping import TableKind

EVENTS = ExportFormat(
    name="segment",
    title="Segment events",
    kind=TableKind.INTERACTIONS,
    signatures=[
        match_columns("event", column)
        for column in ("anonymous_id", "messageId", "event_text", "received_at", "products.product_id")
    ],
    steps=[
        SkipRows("not a track call", pl.col("event").is_null()),
        ExplodeObjects("products", ["product_id", "sku", "name", "quantity"]),
        Derive(
            {
                "product_id": pl.coalesce("product_id", "sku"),
                "timestamp": pl.coalesce("timestamp", "original_timestamp", "received_at"),
            }
        ),
        SkipRowsWithout("item_id", "product_id", "no product"),
    ],
    roles={
        "user_id": "user_id",
        "anonymous_id": "anonymous_id",
        "item_id": "product_id",
        "title": "name",
        "type": "event",
        "timestamp": "timestamp",
        "quantity": "quantity",
        "order_id": "order_id",
        "rating": "rating",
        "event_id": "messageId",
        "value": None,  # the revenue of the whole call
    },
    event_types={
        **dict.fromkeys(["Product Viewed", "Viewed Product"], "view"),
        **dict.fromkeys(["Product Clicked", "Clicked Product"], "click"),
        **dict.fromkeys(["Product Added to Wishlist", "Wishlist Product Added", "Product Shared"], "like"),
        **dict.fromkeys(
            [
                "Product Added",
                "Added Product",
                "Wishlist Product Added to Cart",
                "Checkout Started",
                "Started Order",
            ],
            "cart",
        ),
        **dict.fromkeys(["Order Completed", "Completed Order"], "purchase"),
        **dict.fromkeys(["Order Refunded", "Refunded Order", "Order Cancelled"], "return"),
        "Product Reviewed": "rating",
        **dict.fromkeys(
            [
                *(
                    "Products Searched",
                    "Product List Viewed",
                    "Product List Filtered",
                    "Viewed Product Category",
                ),
                *(
                    "Promotion Viewed",
                    "Promotion Clicked",
                    "Product Removed",
                    "Removed Product",
                    "Cart Viewed",
                ),
                *("Cart Shared", "Checkout Step Viewed", "Checkout Step Completed", "Payment Info Entered"),
                *("Order Updated", "Updated Order", "Product Removed from Wishlist"),
            ],
            "skip",
        ),
    },
)
