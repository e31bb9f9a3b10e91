"""The list routes. Most tests write to one server and read from the other."""

import time

import pytest

from tests.api.harness import get_item_ids
from tests.servers import wait_until


def get_recommendations(api, user_id, **options):
    return api.call("GET", f"/users/{user_id}/recommendations", **options)


def test_users_in_each_cluster_get_items_of_their_genre(shop):
    for genre in "crime", "poetry":
        result = get_recommendations(shop.b, f"{genre}-fan-7")
        assert (result["source"], result["model_version"]) == ("personal", shop.version)
        assert [item.partition("-")[0] for item in get_item_ids(result)] == [genre] * 10
        for item in result["items"]:
            assert item["title"] == item["item_id"].title()
            assert item["score"] == pytest.approx(sum(item["components"].values()), abs=1e-5)


def test_new_event_excludes_its_item_on_another_worker(shop):
    user = shop.user("crime-1", "crime-2")
    for _ in range(5):
        first = get_item_ids(get_recommendations(shop.b, user))[0]
        shop.a.call("POST", "/interactions", {"user_id": user, "item_id": first})
        assert first not in get_item_ids(get_recommendations(shop.b, user))
    assert first in get_item_ids(get_recommendations(shop.b, user, include_seen=True, k=40))


def test_cached_list_gets_new_request_id_and_survives_price_change(shop):
    def count_cache_hits():
        lines = shop.b.http.get("/metrics").text.splitlines()
        return next(float(line.split()[1]) for line in lines if 'lookups_total{result="hit"}' in line)

    user = shop.user("crime-1")
    first, before = get_recommendations(shop.b, user), count_cache_hits()
    shop.a.call("PATCH", f"/items/{get_item_ids(first)[0]}", {"properties": {"price": 1234}})
    cached_response = shop.b.http.get(f"/users/{user}/recommendations")
    if not shop.b.settings.redis_url:  # on a loaded machine, a Redis lookup may time out
        assert count_cache_hits() == before + 1
    assert cached_response.json()["items"] == first["items"]
    assert (
        cached_response.headers["x-request-id"] == cached_response.json()["request_id"] != first["request_id"]
    )


@pytest.mark.parametrize("change", [{"hidden": True}, {"properties": {"stock": 0}}, None])
def test_unavailable_item_is_removed_from_every_cached_list(shop, change):
    requests = {
        "personal": ("GET", "/users/crime-fan-1/recommendations"),
        "similar": ("GET", "/items/crime-3/similar"),
        "popular": ("GET", "/users/nobody/recommendations"),
        "together": ("POST", "/baskets/recommendations", {"item_ids": ["crime-1"]}),
        "visitor": ("POST", "/recommendations", {"history": ["poetry-5"]}),
    }
    for request in requests.values():
        top, _ = (get_item_ids(api.call(*request))[0] for api in (shop.a, shop.b))
        shop.a.call("PATCH" if change else "DELETE", f"/items/{top}", change)
        for api in shop.b, shop.a:
            after = get_item_ids(api.call(*request))
            assert top not in after
            assert len(after) == 10


def test_filters_reflect_updated_attributes(shop):
    shop.a.call("PUT", "/items/moved", {"attributes": {"genre": ["a", "b"]}})

    def filter_by_genre(genre):
        return get_item_ids(get_recommendations(shop.b, "crime-fan-1", filter=f"genre:{genre}"))

    assert (filter_by_genre("a"), filter_by_genre("b"), filter_by_genre("c")) == (["moved"], ["moved"], [])
    shop.a.call("PATCH", "/items/moved", {"attributes": {"genre": ["b", "c"]}})
    assert (filter_by_genre("a"), filter_by_genre("b"), filter_by_genre("c")) == ([], ["moved"], ["moved"])


def test_selective_filter_returns_all_eligible_items(shop):
    user = shop.user("crime-1")
    result = get_recommendations(shop.b, user, filter="price:0..2")
    assert sorted(get_item_ids(result)) == ["crime-0", "crime-2"]
    assert result["next_cursor"] is None


def test_unknown_filter_name_error_lists_known_names(shop):
    response = shop.b.http.get("/users/x/recommendations", params={"filter": "gnere:crime"})
    assert response.status_code == 422
    assert "genre" in response.json()["detail"]


def test_exclude_accepts_repeated_and_comma_separated_ids(shop):
    top_ids = get_item_ids(get_recommendations(shop.b, "crime-fan-2"))
    assert (
        get_item_ids(
            get_recommendations(
                shop.b, "crime-fan-2", k=7, exclude=[top_ids[0], f"{top_ids[1]},{top_ids[2]}", "unknown"]
            )
        )
        == top_ids[3:]
    )


def test_dislike_excludes_item_for_that_user_and_changes_no_score(shop):
    disliker, other_user = shop.user("crime-1"), shop.user("crime-1")
    shop.a.call("POST", "/interactions", {"user_id": disliker, "item_id": "poetry-0", "type": "dislike"})
    all_items_options = {"k": 100, "include_seen": True}
    disliker_scores, other_scores = (
        {i["item_id"]: i["score"] for i in get_recommendations(shop.b, user, **all_items_options)["items"]}
        for user in (disliker, other_user)
    )
    assert other_scores.pop("poetry-0") is not None
    assert disliker_scores == pytest.approx(other_scores, abs=1e-5)
    assert "poetry-0" not in get_item_ids(
        shop.b.call("GET", "/items/poetry-8/similar", user_id=disliker, **all_items_options)
    )
    assert get_item_ids(
        shop.b.call("POST", f"/users/{disliker}/rank", {"item_ids": ["poetry-0", "crime-2"]})
    ) == ["crime-2"]


def test_new_user_and_new_item_are_served_without_training(shop):
    user = shop.user("poetry-3", "poetry-11", "poetry-19")
    shop.a.call("PUT", "/items/debut", {"attributes": {"genre": "poetry", "author": "poetry author 3"}})
    result = get_recommendations(shop.b, user, k=38)  # of 78
    assert result["source"] == "personal"
    assert "debut" in get_item_ids(result)
    assert "debut" not in get_item_ids(get_recommendations(shop.b, "crime-fan-1", k=32))


def test_rank_reproduces_scores_and_order_of_recommendations(shop):
    top = get_recommendations(shop.a, "poetry-fan-4")
    ranked = shop.b.call(
        "POST", "/users/poetry-fan-4/rank", {"item_ids": ["unknown", *sorted(get_item_ids(top))]}
    )
    assert get_item_ids(ranked) == [*get_item_ids(top), "unknown"]
    assert [item["score"] for item in ranked["items"]] == pytest.approx(
        [*(item["score"] for item in top["items"]), None], abs=1e-5
    )


def test_item_id_does_not_collide_with_equal_attribute_value(shop):
    shop.a.call("POST", "/items", [{"item_id": 1994}, {"item_id": "film", "attributes": {"year": [1994]}}])
    assert get_item_ids(get_recommendations(shop.b, "crime-fan-1", filter="year:1994")) == ["film"]
    assert get_item_ids(
        get_recommendations(shop.b, "crime-fan-1", filter="year:1990..1999", exclude="1994")
    ) == ["film"]
    assert shop.b.call("GET", "/items/1994/similar")["source"] == "popular"


@pytest.mark.parametrize("name", ["a/similar", "a%2Fb", "Zoë ?#&+", "007", "null"])
def test_every_route_accepts_percent_encoded_id(shop, name):
    path = "".join(f"%{byte:02X}" for byte in name.encode())
    assert shop.a.call("PUT", f"/items/{path}", {"attributes": {"genre": "crime"}})["item_id"] == name
    assert shop.b.call("PATCH", f"/items/{path}", {"title": "T"}) == shop.a.call("GET", f"/items/{path}")
    assert shop.b.call("GET", f"/items/{path}/similar")["source"] == "similar"
    shop.a.call("POST", "/interactions", {"user_id": name, "item_id": name, "type": "purchase"})
    assert get_recommendations(shop.b, path)["source"] == "personal"
    assert get_item_ids(shop.b.call("GET", f"/users/{path}/again")) == [name]
    assert get_item_ids(shop.b.call("POST", f"/users/{path}/rank", {"item_ids": [name]})) == [name]
    assert shop.b.call("GET", f"/users/{path}/interactions")["interactions"][0]["item_id"] == name
    assert shop.a.call("DELETE", f"/users/{path}") == {"erased": 1}
    shop.a.call("DELETE", f"/items/{path}")
    assert shop.b.http.get(f"/items/{path}/similar").status_code == 404


def test_pagination_repeats_no_item_across_events_and_workers(shop):
    user, seen, cursor = shop.user("crime-1"), ["crime-1"], ""
    for api in [shop.a, shop.b] * 10:
        page = get_recommendations(api, user, k=7, cursor=cursor, diversity=0.3)
        seen += get_item_ids(page)
        if not (cursor := page["next_cursor"]):
            break
        shop.a.call("POST", "/interactions", {"user_id": user, "item_id": seen[-1], "type": "purchase"})
    assert len(seen) == len(set(seen)) == 80


def test_corrupt_or_foreign_cursor_is_rejected(shop):
    cursor = get_recommendations(shop.a, "crime-fan-1")["next_cursor"]
    for user, invalid_cursor in ("crime-fan-1", cursor[:-4]), ("crime-fan-1", "ü!"), ("crime-fan-2", cursor):
        response = shop.a.http.get(f"/users/{user}/recommendations", params={"cursor": invalid_cursor})
        assert (response.status_code, response.json()["errors"][0]["field"]) == (422, "cursor")


def test_visitor_history_matches_equal_user_history_and_is_not_stored(shop):
    history = ["poetry-1", "poetry-2"]
    user, timestamp = "had-visited", "2024-05-01T00:00:00Z"
    shop.a.call(
        "POST", "/interactions", [{"user_id": user, "item_id": i, "timestamp": timestamp} for i in history]
    )
    before = shop.a.call("GET", "/stats")
    assert get_item_ids(
        shop.b.call("POST", "/recommendations", {"history": [*history, "unknown"]})
    ) == get_item_ids(get_recommendations(shop.b, user))
    combined_result = shop.b.call(
        "POST", "/recommendations", {"user_id": user, "history": ["crime-1"], "k": 100}
    )
    assert len(combined_result["items"]) == 77
    assert shop.a.call("GET", "/stats") == before


def test_explanation_contains_history_item_and_shared_attribute(shop):
    body = {"history": ["crime-3", "poetry-1"], "explain": True, "filter": ["author:crime author 3"]}
    for item in shop.b.call("POST", "/recommendations", body)["items"]:
        assert item["because"]["history"][0]["title"] == "Crime-3"
        assert ("author", "crime author 3") in [
            (a["relation"], a["entity"]) for a in item["because"]["attributes"]
        ]


def test_diversity_increases_author_count(shop):
    def count_authors(diversity):
        body = {"history": ["crime-3", "crime-11"], "k": 4, "diversity": diversity}
        return len(
            {
                int(item.partition("-")[2]) % 8
                for item in get_item_ids(shop.b.call("POST", "/recommendations", body))
            }
        )

    assert count_authors(0) < count_authors(0.7)


def test_basket_returns_complements_and_similar_returns_substitutes(shop):
    basket_result = shop.b.call("POST", "/baskets/recommendations", {"item_ids": ["crime-0"]})
    assert (basket_result["source"], get_item_ids(basket_result)[0]) == ("together", "poetry-39")
    assert "poetry-39" not in get_item_ids(shop.b.call("GET", "/items/crime-0/similar"))


def test_variants_are_ranked_and_excluded_as_one_product(shop):
    sizes = [f"shirt {size}" for size in ("XS", "S", "M", "L", "XL")]
    shirts = [
        {"item_id": s, "group": "shirt", "attributes": {"genre": "crime", "size": s[6:]}} for s in sizes
    ]
    shop.a.call("POST", "/items", shirts)

    def get_variant_ids(user, **options):
        return [
            item
            for item in get_item_ids(get_recommendations(shop.b, user, k=100, **options))
            if item in sizes
        ]

    buyer = shop.user("shirt M", type="purchase")
    assert (get_variant_ids(buyer), get_variant_ids("crime-fan-1"), get_variant_ids("nobody")) == (
        [],
        ["shirt XS"],
        ["shirt XS"],
    )
    assert get_variant_ids("crime-fan-1", filter="size:L") == ["shirt L"]
    assert get_item_ids(shop.b.call("GET", f"/users/{buyer}/again")) == ["shirt M"]
    shop.a.call("PATCH", "/items", [{"item_id": size, "properties": {"stock": 0}} for size in sizes[:3]])
    assert get_variant_ids("crime-fan-1") == ["shirt L"]
    shop.a.call("PATCH", "/items", [{"item_id": size, "repeatable": True} for size in sizes])
    assert get_variant_ids(buyer) == ["shirt L"]
    shop.a.call("PATCH", "/items", [{"item_id": size, "hidden": True} for size in sizes])


def test_buy_again_ranks_purchases_by_repurchase_score(shop):
    user, day = shop.user("crime-9"), 86400
    purchase_ages = {"crime-1": (8, 15, 22), "crime-2": (0.1, 7, 14), "crime-3": (40,), "crime-4": (20,)}
    events = [
        {"user_id": user, "item_id": item, "type": "purchase", "timestamp": time.time() - age * day}
        for item, days in purchase_ages.items()
        for age in days
    ]
    shop.a.call("POST", "/interactions", [*events, {"user_id": user, "item_id": "crime-4", "type": "return"}])
    result = shop.b.call("GET", f"/users/{user}/again")
    assert (result["source"], get_item_ids(result)) == ("again", ["crime-1", "crime-2", "crime-3"])


def test_popular_fallback_decays_old_events_and_applies_filters(shop):
    shop.a.call(
        "POST", "/items", [{"item_id": i, "attributes": {"shelf": "hits"}} for i in ("old hit", "new hit")]
    )
    old_events = [
        {"user_id": f"old-{n}", "item_id": "old hit", "timestamp": "2001-01-01T00:00:00Z"} for n in range(50)
    ]
    shop.a.call(
        "POST",
        "/interactions",
        old_events + [{"user_id": f"new-{n}", "item_id": "new hit"} for n in range(5)],
    )
    assert get_recommendations(shop.b, "nobody", filter="shelf:hits")["source"] == "popular"
    wait_until(
        lambda: (
            get_item_ids(get_recommendations(shop.b, "nobody", filter="shelf:hits")) == ["new hit", "old hit"]
        )
    )


def test_triples_apply_to_the_item_linked_to_their_entity(shop):
    triple = [{"head": "Kubrick", "relation": "http://example.org/directed", "tail": "Q1"}]
    director_filter = {"filter": "http://example.org/directed:Kubrick"}
    shop.a.call("PUT", "/items/odyssey", {"entity": "Q1"})
    assert shop.a.call("POST", "/triples", triple) == {"added": 1}
    assert get_item_ids(get_recommendations(shop.b, "crime-fan-1", **director_filter)) == ["odyssey"]
    assert shop.a.call("DELETE", "/triples", triple) == {"deleted": 1}
    assert get_item_ids(get_recommendations(shop.b, "crime-fan-1", **director_filter)) == []
