"""GA4 and Segment."""

import csv
import io
import json

import polars as pl
import pytest


def create_ga4_event(second, name, item_ids, user_id=None, transaction_id="(not set)", pseudo_id="10.20"):
    return {
        "event_date": "20250101",
        "event_timestamp": (1_735_689_600 + second) * 10**6,
        "event_name": name,
        "user_id": user_id,
        "user_pseudo_id": pseudo_id,
        "ecommerce": {"transaction_id": transaction_id},
        "items": [{"item_id": item_id, "item_name": "(not set)", "quantity": 2} for item_id in item_ids],
    }


GA4_EVENTS = [
    create_ga4_event(0, "page_view", []),
    create_ga4_event(1, "view_item_list", ["cup", "jar"]),
    create_ga4_event(2, "view_item", ["cup"]),
    create_ga4_event(3, "view_item", ["(not set)"]),
    create_ga4_event(4, "view_item", ["jar"], pseudo_id=None),
    create_ga4_event(5, "remove_from_cart", ["cup"]),
    create_ga4_event(6, "purchase", ["cup", "jar"], "ann", "T7"),
    create_ga4_event(7, "refund", ["jar"], "ann", "T7"),
]


def write_json_lines(harness, records):
    return harness.write_file("events.jsonl", "".join(json.dumps(record) + "\n" for record in records))


@pytest.mark.parametrize("form", ["json", "parquet", "flat"])
def test_ga4_gives_an_event_for_each_item(harness, form):
    path = write_json_lines(harness, GA4_EVENTS)
    if form == "parquet":
        pl.DataFrame(GA4_EVENTS).write_parquet(path := harness.directory / "events.parquet")
    elif form == "flat":
        flat_rows = pl.DataFrame(GA4_EVENTS).explode("items", empty_as_null=True).unnest("items", "ecommerce")
        flat_rows.write_csv(path := harness.directory / "events.csv")
    report = harness.run_import(path)
    assert harness.read_events("user_id", "item_id", "type", "order_id") == [
        ("10.20", "cup", "view", None),
        ("ann", "cup", "purchase", "T7"),
        ("ann", "jar", "purchase", "T7"),
        ("ann", "jar", "return", "T7"),
    ]
    left_out = report.files[0].left_out
    assert (left_out["no item"], left_out["no user"], left_out.total()) == (2, 1, 6)
    assert harness.read_items()["cup"].title is None


def test_segment_calls_follow_the_ecommerce_specification(harness):
    envelope = {"type": "track", "anonymousId": "a1", "timestamp": "2025-01-01T00:00:00Z"}
    products = [{"product_id": 1, "quantity": 2}, {"product_id": 2}]
    calls = [
        {"type": "identify", "userId": "ann"},
        {"event": "Product Viewed", "properties": {"product_id": "1", "value": 9.5}},
        {"event": "Product Removed", "properties": {"product_id": "1"}},
        {"event": "Signed Up", "userId": "ann"},
        {"event": "Order Completed", "userId": "ann", "properties": {"order_id": "o1", "products": products}},
        {"event": "Product Reviewed", "userId": "ann", "properties": {"product_id": "2", "rating": "2"}},
    ]
    records = [envelope | call | {"messageId": f"m{index}"} for index, call in enumerate(calls)]
    report = harness.run_import(write_json_lines(harness, records))
    assert harness.read_events("user_id", "item_id", "type") == [
        ("a1", "1", "view"),
        ("ann", "1", "purchase"),
        ("ann", "2", "dislike"),
        ("ann", "2", "purchase"),
    ]
    assert report.files[0].left_out.total() == 3


def test_segment_warehouse_table_has_products_as_json_text(harness):
    content = io.StringIO()
    csv.writer(content).writerows(
        [
            ["id", "anonymous_id", "user_id", "event", "order_id", "products", "timestamp"],
            [
                "m1",
                "a1",
                "ann",
                "order_completed",
                "o1",
                '[{"product_id":1,"sku":"A"},{"sku":"B"}]',
                "2025-01-01",
            ],
        ]
    )
    harness.run_import(content.getvalue(), column=["item_id=sku"])
    assert harness.read_events("item_id", "type") == [("A", "purchase"), ("B", "purchase")]
    assert "line 2: the row has no JSON array" in harness.expect_error(content.getvalue().replace("]", ""))
