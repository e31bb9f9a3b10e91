"""Google Analytics 4's BigQuery export, with nested `items` or flattened by a query."""

import polars as pl

from kgserve.trainer.importing.exports.declaration import ExportFormat, match_columns
from kgserve.trainer.importing.exports.expressions import is_one_of
from kgserve.trainer.importing.exports.nested_steps import ExplodeObjects
from kgserve.trainer.importing.exports.steps import Derive, SkipRows, SkipRowsWithout
from kgserve.trainer.importing.mapping import TableKind


def _get_value(column: str) -> pl.Expr:
    return pl.when(~is_one_of(column, "(not set)")).then(column)


_transaction_id = pl.coalesce(
    map(
        _get_value, ["ecommerce.transaction_id", "transaction_id", "event_params.transaction_id.string_value"]
    )
)

EVENTS = ExportFormat(
    name="ga4",
    title="Google Analytics 4 events",
    kind=TableKind.INTERACTIONS,
    signatures=[match_columns("event_name", "user_pseudo_id")],
    steps=[
        ExplodeObjects("items", ["item_id", "item_name", "quantity"]),
        Derive(
            {
                **{name: _get_value(name) for name in ("user_id", "item_id", "item_name", "quantity")},
                "transaction_id": _transaction_id,
            }
        ),
        SkipRowsWithout("item_id", "item_id", "no item"),
        # Without consent to analytics, GA4 records no id at all.
        SkipRows("no user", pl.coalesce("user_id", "user_pseudo_id", "transaction_id").is_null()),
    ],
    roles={
        "user_id": "user_id",
        "anonymous_id": "user_pseudo_id",
        "item_id": "item_id",
        "title": "item_name",
        "type": "event_name",
        "timestamp": "event_timestamp",
        "quantity": "quantity",
        "order_id": "transaction_id",
        "value": None,  # the revenue of the whole event
    },
    event_types={
        "view_item": "view",
        "select_item": "click",
        "select_promotion": "click",
        "add_to_wishlist": "like",
        "add_to_cart": "cart",
        "begin_checkout": "cart",
        "purchase": "purchase",
        "in_app_purchase": "purchase",
        "refund": "return",
        **dict.fromkeys(
            [
                *("view_item_list", "view_promotion", "view_search_results", "view_cart", "remove_from_cart"),
                *("add_shipping_info", "add_payment_info"),
            ],
            "skip",
        ),
    },
)
