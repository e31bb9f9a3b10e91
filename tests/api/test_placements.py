import time

import pytest

from tests.api.harness import get_item_ids
from tests.servers import wait_until

HISTORY = ("crime-1", "crime-2", "crime-3")


def get_genres(result):
    return {item_id.partition("-")[0] for item_id in get_item_ids(result)}


def test_placement_is_stored_listed_and_deleted(shop):
    definition = {
        "source": "latest",
        "k": 7,
        "pin": [{"rule": "1:crime-1", "ends_at": "2100-01-01T01:00+01:00"}],
    }
    name = shop.create_placement(**definition)
    expected = definition | {"name": name, "pin": [{"rule": "1:crime-1", "ends_at": "2100-01-01T00:00:00Z"}]}
    assert shop.b.call("GET", f"/placements/{name}") == expected
    assert shop.b.call("PUT", f"/placements/{name}", expected) == expected
    assert expected in shop.b.call("GET", "/placements")["placements"]
    assert shop.a.call("GET", "/users/nobody/recommendations", placement=name)["source"] == "latest"
    shop.b.call("DELETE", f"/placements/{name}")
    assert shop.a.http.get(f"/placements/{name}").status_code == 404
    response = shop.a.http.get("/trending", params={"placement": name})
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, "placement")


def test_placement_applies_to_each_kind_of_list(shop):
    name, user_id = (
        shop.create_placement(source="personal", k=7, filter=["genre:poetry"]),
        shop.user(*HISTORY),
    )
    paths = [f"/users/{user_id}/recommendations", f"/users/{user_id}/again", "/items/crime-1/similar"]
    results = [shop.b.call("GET", path, placement=name) for path in [*paths, "/trending", "/latest"]]
    results.append(shop.b.call("POST", "/recommendations", {"history": HISTORY, "placement": name}))
    results.append(
        shop.b.call("POST", "/baskets/recommendations", {"item_ids": ["crime-0"], "placement": name})
    )
    expected_sources = ["personal", "popular", "similar", "trending", "latest", "personal", "together"]
    assert [result["source"] for result in results] == expected_sources
    for result in results:
        assert (len(result["items"]), get_genres(result), result["placement"]) == (7, {"poetry"}, name)


def test_change_replaces_cached_lists_on_every_worker(shop):
    name, path = shop.create_placement(), f"/users/{shop.user(*HISTORY)}/recommendations"
    for genre in "poetry", "crime", "poetry":
        shop.a.call("PUT", f"/placements/{name}", {"filter": [f"genre:{genre}"]})
        for api in shop.b, shop.a, shop.b:
            assert get_genres(api.call("GET", path, placement=name)) == {genre}


def test_request_narrows_filters_and_replaces_other_options(shop):
    name = shop.create_placement(k=3, filter=["price:..9", "price:40..44"], pin=["1:crime-7", "2:crime-8"])
    path = "/users/nobody/recommendations"
    assert get_item_ids(shop.a.call("GET", path, placement=name))[:2] == ["crime-7", "crime-8"]
    assert get_item_ids(shop.a.call("GET", path, placement=name, pin="1:crime-9"))[:2] == [
        "crime-9",
        "crime-8",
    ]
    result = shop.a.call("GET", path, placement=name, k=100, filter="price:8..40", pin="3:crime-20")
    assert sorted(get_item_ids(result)) == ["crime-8", "crime-9", "poetry-0"]


def test_dated_rules_start_and_end_in_cached_lists(shop):
    path, change_time = f"/users/{shop.user(*HISTORY)}/recommendations", time.time() + 2
    name = shop.create_placement(
        boost={"rule": "1e20:genre:poetry", "starts_at": change_time},
        pin=[{"rule": "1:crime-7", "ends_at": change_time}, {"rule": "1:poetry-7", "starts_at": change_time}],
    )
    for expected_first, expected_genre in ("crime-7", "crime"), ("poetry-7", "poetry"):
        for api in shop.a, shop.b, shop.a:
            result = api.call("GET", path, placement=name)
            assert (get_item_ids(result)[0], get_genres(result)) == (expected_first, {expected_genre})
        time.sleep(max(change_time - time.time(), 0))


def test_invalid_placement_gets_422_and_is_not_stored(shop):
    name = shop.create_placement(k=3)
    for field, definition in [
        ("filter", {"filter": ["colour:red"]}),
        ("fields", {"fields": ["colour"]}),
        ("source", {"source": "best"}),
        ("cursor", {"cursor": "abc"}),
        ("boost", {"boost": [{"rule": "twice:genre:crime", "starts_at": "2100-01-01"}]}),
        ("boost", {"boost": ["2:genre:crime"] * 21}),
        ("pin", {"pin": ["1:crime-1", {"rule": "1:crime-2", "starts_at": "2100-01-01"}]}),
        (
            "pin[0].dated",
            {"pin": [{"rule": "1:crime-1", "starts_at": "2100-01-02", "ends_at": "2100-01-01"}]},
        ),
    ]:
        response = shop.a.http.put(f"/placements/{name}", json=definition)
        assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)
    assert shop.b.call("GET", f"/placements/{name}") == {"name": name, "k": 3}


def test_experiment_compares_two_placements_and_counts_traffic_for_each(shop):
    names = {genre: shop.create_placement(filter=[f"genre:{genre}"]) for genre in ("crime", "poetry")}
    arms = [{"name": genre, "kind": "placement", "placement": name} for genre, name in names.items()]
    shop.a.call("POST", "/experiments", {"name": "placements", "arms": arms})
    try:
        assert shop.a.http.delete(f"/placements/{names['poetry']}").status_code == 409
        assert "arm" not in shop.a.call("GET", "/users/nobody/recommendations")
        list_counts = dict.fromkeys(names, 0)
        for user_id in map("placement-user-{}".format, range(12)):
            body = {"user_id": user_id, "sections": [{"placement": names["crime"]}]}
            [result] = shop.a.call("POST", "/pages", body)["sections"]
            assert (get_genres(result), result["placement"]) == ({result["arm"]}, names[result["arm"]])
            list_counts[result["arm"]] += 1
            if result["arm"] == "poetry":
                click = {
                    "user_id": user_id,
                    "item_id": get_item_ids(result)[0],
                    "request_id": result["request_id"],
                }
                shop.a.call("POST", "/interactions", click)
        assert min(list_counts.values()) > 0
        expected = [(list_counts["crime"], 0), (list_counts["poetry"], list_counts["poetry"])]
        results = shop.a.call("GET", "/experiments/placements")["results"]
        assert [(arm["lists"], arm["clicked"]) for arm in results] == expected
        traffic = {row["placement"]: row for row in shop.b.call("GET", "/traffic")["placements"]}
        assert [(traffic[name]["lists"], traffic[name]["clicked"]) for name in names.values()] == expected
        assert [traffic[name]["click_through"] for name in names.values()] == [0, 1]
    finally:
        shop.a.call("POST", "/experiments/placements/stop")
        shop.a.call("DELETE", "/experiments/placements")
    wait_until(lambda: "arm" not in shop.b.call("GET", "/users/x/again", placement=names["crime"]))


@pytest.mark.parametrize(
    ("second_arm", "status"), [({"kind": "placement", "placement": "absent"}, 404), ({"kind": "live"}, 422)]
)
def test_experiment_requires_a_stored_placement_in_every_arm(shop, second_arm, status):
    arms = [
        {"name": "a", "kind": "placement", "placement": shop.create_placement()},
        {"name": "b", **second_arm},
    ]
    assert shop.a.http.post("/experiments", json={"name": "invalid", "arms": arms}).status_code == status
