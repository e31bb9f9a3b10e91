import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.harness import get_item_ids


def get_events(api, user_id, **options):
    return api.call("GET", f"/users/{user_id}/interactions", **options)["interactions"]


def test_duplicate_event_in_one_batch_is_stored_once(shop):
    event = {"user_id": "twice", "item_id": "crime-1", "event_id": "twice-1"}
    assert shop.a.call("POST", "/interactions", [event, event]) == {"accepted": 1, "duplicates": 1}
    assert shop.b.call("POST", "/interactions", event) == {"accepted": 0, "duplicates": 1}
    assert len(get_events(shop.b, "twice")) == 1


def test_concurrent_writers_of_overlapping_batches_store_each_event_once(shop):
    events = [
        {"user_id": f"racer-{n % 20}", "item_id": f"raced {n % 7}", "event_id": f"race-{n}"}
        for n in range(200)
    ]
    before = shop.a.call("GET", "/stats")

    def write_events(writer):
        event_indices = (
            random.Random(writer).sample(range(200), 200)
            if writer > 5
            else range(200)[:: 1 if writer % 2 else -1]
        )
        api = shop.a if writer < 4 else shop.b
        batches = ([events[n] for n in event_indices[start : start + 25]] for start in range(0, 200, 25))
        return sum(api.call("POST", "/interactions", batch)["accepted"] for batch in batches)

    with ThreadPoolExecutor(8) as writers:
        assert sum(writers.map(write_events, range(8))) == 200
    after = shop.b.call("GET", "/stats")
    assert [after[name] - before[name] for name in ("users", "items", "interactions")] == [20, 7, 200]


def test_validation_error_names_each_invalid_row_and_stores_nothing(shop):
    valid_event = {"user_id": "refused", "item_id": "crime-1"}
    invalid_fields = [
        {"type": "teleport"},
        {"type": "rating"},
        {"timestamp": "yesterday"},
        {"item_id": "x" * 257},
        {"user_id": None},
    ]
    response = shop.a.http.post(
        "/interactions", json=[valid_event, *(valid_event | fields for fields in invalid_fields)]
    )
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    errors = response.json()["errors"]
    assert [e["field"] for e in errors] == [
        "[1].type",
        "[2].value",
        "[3].timestamp",
        "[4].item_id",
        "[5].user_id",
    ]
    assert "purchase" in errors[0]["message"]
    assert get_events(shop.a, "refused") == []


def test_events_are_paginated_newest_first_for_all_timestamp_formats(shop):
    timestamps = ["2020-01-01T12:00:00+02:00", 1577872801, 1577872802000, "2020-01-01 10:00:03"]
    user_id = 12345678901234567890123
    shop.a.call(
        "POST",
        "/interactions",
        [{"user_id": user_id, "item_id": "crime-1", "timestamp": t} for t in timestamps],
    )
    first_page = shop.b.call("GET", f"/users/{user_id}/interactions", limit=3)
    events = first_page["interactions"] + get_events(shop.b, user_id, cursor=first_page["next_cursor"])
    assert [event["timestamp"] for event in events] == [f"2020-01-01T10:00:0{n}Z" for n in (3, 2, 1, 0)]


def test_merge_reassigns_past_and_future_visitor_events(shop):
    account, visitor = shop.user("crime-1"), shop.user("crime-2")

    def get_unseen_ids(user_id):
        return set(get_item_ids(shop.b.call("GET", f"/users/{user_id}/recommendations", k=100)))

    before = get_unseen_ids(account)
    assert shop.a.call("POST", f"/users/{account}/merge", {"from": visitor}) == {"moved": 1}
    assert before - get_unseen_ids(account) == {"crime-2"}
    shop.a.call("POST", "/interactions", {"user_id": visitor, "item_id": "crime-3"})
    assert before - get_unseen_ids(account) == before - get_unseen_ids(visitor) == {"crime-2", "crime-3"}


def test_erased_user_gets_popular_items_until_a_new_event(shop):
    old_event = {"user_id": "erased", "item_id": "crime-1", "timestamp": "2020-01-01T00:00:00Z"}
    shop.a.call("POST", "/interactions", old_event)
    get_recommendations = lambda: shop.b.call("GET", "/users/erased/recommendations")  # noqa: E731
    assert get_recommendations()["source"] == "personal"
    assert shop.a.call("DELETE", "/users/erased") == {"erased": 1}
    assert shop.a.call("POST", "/interactions", old_event)["accepted"] == 0
    assert (get_recommendations()["source"], get_events(shop.b, "erased")) == ("popular", [])
    shop.a.call("POST", "/interactions", {"user_id": "erased", "item_id": "poetry-1"})
    assert all(item.startswith("poetry") for item in get_item_ids(get_recommendations()))


def test_weight_is_stored_and_returned(shop):
    event = {"user_id": "listener", "item_id": "crime-1", "weight": 0.25}
    shop.a.call("POST", "/interactions", event)
    assert [stored["weight"] for stored in get_events(shop.b, "listener")] == [0.25]


@pytest.mark.parametrize(("field", "value"), [("weight", -1), ("timestamp", "2099-01-01T00:00:00Z")])
def test_negative_weight_and_far_future_timestamp_are_rejected(shop, field, value):
    response = shop.a.http.post("/interactions", json=[{"user_id": "u", "item_id": "crime-1", field: value}])
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, f"[0].{field}")


def test_deleting_merged_visitor_returns_409_and_keeps_the_account(shop):
    shop.a.call("POST", "/interactions", {"user_id": "account-409", "item_id": "crime-1"})
    shop.a.call("POST", "/users/account-409/merge", {"from": "visitor-409"})
    response = shop.a.http.delete("/users/visitor-409")
    assert response.status_code == 409
    assert "'account-409'" in response.json()["detail"]
    assert len(get_events(shop.b, "account-409")) == 1
