import pytest

NEW_FIELDS = {
    "description": "A <b>long</b> poem.",
    "url": "https://shop.example/ode",
    "image": "/ode.png",
    "published_at": "1819-05-01T00:00:00Z",
    "expires_at": "2999-01-02T03:04:05Z",
}


def test_item_fields_round_trip_and_are_cleared_by_null(shop):
    stored = shop.a.call("PUT", "/items/poetry-0", NEW_FIELDS)
    assert stored.items() >= NEW_FIELDS.items()
    assert shop.a.call("PUT", "/items/poetry-0", stored) == shop.b.call("GET", "/items/poetry-0") == stored
    cleared = {"url": None, "expires_at": None}
    assert shop.a.call("PATCH", "/items/poetry-0", cleared) == stored | cleared


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2031-01-02", "2031-01-02T00:00:00Z"),
        ("2031-01-02T02:00:00+02:00", "2031-01-02T00:00:00Z"),
        (1925078400, "2031-01-02T00:00:00Z"),
        (1925078400000, "2031-01-02T00:00:00Z"),
        (253402300799, "9999-12-31T23:59:59Z"),
        ("9999-12-31T23:59:59-05:00", "9999-12-31T23:59:59Z"),
    ],
)
def test_expires_at_accepts_each_timestamp_format(shop, value, expected):
    assert shop.a.call("PATCH", "/items/poetry-0", {"expires_at": value})["expires_at"] == expected


@pytest.mark.parametrize(
    "fields", [{"expires_at": "soon"}, {"expires_at": True}, {"url": "x" * 8193}, {"description": "\x00"}]
)
def test_invalid_item_field_is_named(shop, fields):
    response = shop.a.http.patch("/items/poetry-0", json=fields)
    assert response.status_code == 422
    assert [error["field"] for error in response.json()["errors"]] == list(fields)


def test_property_with_the_name_of_a_field_stays_a_property(shop):
    properties = {"url": "/old", "expires_at": 5}
    stored = shop.a.call("PUT", "/items/poetry-0", {"properties": properties})
    assert (stored["properties"], stored["url"], stored["expires_at"]) == (properties, None, None)
    listed = shop.b.call("GET", "/users/nobody/recommendations", filter="expires_at:..9")
    assert [item["item_id"] for item in listed["items"]] == ["poetry-0"]
