import time

import pytest

from tests.api.harness import get_item_ids

HISTORY = ("crime-1", "crime-2", "crime-3")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/users/{user}/recommendations", None),
        ("/users/nobody/recommendations", None),
        ("/items/crime-1/similar", None),
        ("/recommendations", {"history": HISTORY}),
        ("/baskets/recommendations", {"item_ids": ["crime-1"]}),
    ],
)
def test_rules_apply_to_each_kind_of_list(shop, path, body):
    options = {
        "k": 5,
        "boost": "1e20:genre:POETRY",
        "pin": "2:crime-9",
        "max_items_per": "author:1",
        "required_filter": ["price:5..", "price:..70"],
        "fields": "price,author,image",
    }
    path = path.format(user=shop.user(*HISTORY))
    result = shop.a.call("POST", path, body | options) if body else shop.a.call("GET", path, **options)
    items = result["items"]
    assert [item_id.partition("-")[0] for item_id in get_item_ids(result)] == [
        "poetry",
        "crime",
        *["poetry"] * 3,
    ]
    assert [item.get("pinned") for item in items] == [None, True, None, None, None]
    assert [item["components"]["boost"] > 0 for item in items] == [True, False, True, True, True]
    assert items[1]["fields"] == {"price": 9, "author": ["crime author 1"], "image": None}
    assert len({item["fields"]["author"][0] for item in items}) == 5
    assert all(5 <= item["fields"]["price"] <= 70 for item in items)


def test_cached_list_follows_changes_that_its_rules_read(shop):
    path = f"/users/{shop.user(*HISTORY)}/recommendations"

    def get_lists(api):
        with_fields = api.call("GET", path, pin="1:poetry-5", fields="price")
        return with_fields["items"][0]["fields"], get_item_ids(
            api.call("GET", path, boost="1e20:price:500..")
        )[0]

    assert get_lists(shop.a) == get_lists(shop.b)
    shop.a.call("PATCH", "/items/poetry-5", {"properties": {"price": 777}})
    assert get_lists(shop.a) == get_lists(shop.b) == ({"price": 777}, "poetry-5")


def test_cached_list_changes_when_an_item_expires_and_another_is_published(shop):
    user_id = shop.user(*HISTORY)
    path = f"/users/{user_id}/recommendations"
    first, second = get_item_ids(shop.a.call("GET", path, k=2))
    shop.b.call("GET", path)
    change_time = time.time() + 2
    changes = [
        {"item_id": first, "expires_at": change_time},
        {"item_id": second, "published_at": change_time},
    ]
    shop.a.call("PATCH", "/items", changes)
    for api in shop.a, shop.b, shop.a:
        assert {first, second} & set(get_item_ids(api.call("GET", path, pin=f"1:{second}"))) == {first}
    time.sleep(max(change_time - time.time(), 0))
    for api in shop.a, shop.b:
        assert {first, second} & set(get_item_ids(api.call("GET", path, pin=f"1:{second}"))) == {second}
    assert get_item_ids(shop.a.call("POST", f"/users/{user_id}/rank", {"item_ids": [first, second]})) == [
        second
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boost": "twice:genre:crime"}, "'twice:genre:crime' must be a factor"),
        ({"boost": ["2:genre:crime"] * 21}, "20"),
        ({"pin": "crime-1"}, "'crime-1' must be a position"),
        ({"geo_radius": "52,13,10"}, "properties latitude and longitude"),
    ],
)
def test_wrong_rule_gets_422_that_names_it(shop, options, message):
    response = shop.a.http.get("/users/nobody/recommendations", params=options)
    [error] = response.json()["errors"]
    assert (response.status_code, [error["field"]]) == (422, list(options))
    assert message in error["message"]
