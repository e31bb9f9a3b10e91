"""Trending and latest lists, and pages of several sections."""

import random
import time
import uuid

import pytest

from tests.api.conftest import ITEMS_BY_GENRE
from tests.api.harness import get_item_ids

DAY = 86_400
ITEM_IDS = [item_id for item_ids in ITEMS_BY_GENRE.values() for item_id in item_ids]  # the index is the price
FILTERS = {
    "genre:crime": set(ITEM_IDS[:40]),
    "genre:poetry": set(ITEM_IDS[40:]),
    "price:..11": set(ITEM_IDS[:12]),
    "price:30..60": set(ITEM_IDS[30:61]),
}


def get_sections(api, *sections, **body):
    return api.call("POST", "/pages", {"sections": sections, **body})["sections"]


def test_trending_prefers_recent_users_and_popular_prefers_more_users(shop):
    older, newer = (f"new-{uuid.uuid4().hex}" for _ in range(2))
    shop.a.call("POST", "/items", [{"item_id": i, "attributes": {"genre": "new"}} for i in (older, newer)])
    events = [
        {"user_id": f"{item_id}-{n}", "item_id": item_id, "timestamp": time.time() - age}
        for item_id, user_count, age in ((older, 12, 2 * DAY), (newer, 6, 0))
        for n in range(user_count)
    ]
    shop.a.call("POST", "/interactions", events)
    assert get_item_ids(shop.a.call("GET", "/trending", filter="genre:new")) == [newer, older]
    assert get_item_ids(shop.a.call("GET", "/trending", filter="genre:new", user_id=f"{newer}-0")) == [older]
    assert get_item_ids(shop.a.call("GET", "/trending", filter="genre:new", boost="2:genre:new", k=1)) == [
        newer
    ]
    assert get_item_ids(get_sections(shop.a, {"source": "popular", "filter": ["genre:new"]})[0]) == [
        older,
        newer,
    ]


def test_latest_orders_by_publication_and_then_by_creation(shop):
    first, second, future = (f"new-{uuid.uuid4().hex}" for _ in range(3))
    shop.a.call("PUT", f"/items/{first}", {})
    shop.a.call("PUT", f"/items/{second}", {})
    shop.a.call("PUT", f"/items/{future}", {"published_at": time.time() + DAY})
    assert get_item_ids(shop.b.call("GET", "/latest", k=2)) == [second, first]
    shop.a.call("PATCH", "/items/crime-5", {"published_at": time.time()})
    shop.a.call("PATCH", "/items/crime-6", {"published_at": "1990-01-01T00:00:00Z"})
    shop.a.call("PATCH", "/items/crime-7", {"published_at": "1990-01-01T00:00:01Z"})
    latest = get_item_ids(shop.b.call("GET", "/latest", k=1000))
    assert (latest[:3], latest[-2:]) == (["crime-5", second, first], ["crime-7", "crime-6"])
    assert get_item_ids(shop.b.call("GET", "/latest", k=2, user_id=shop.user(second))) == ["crime-5", first]


def test_page_serves_every_source_with_no_product_twice(shop):
    user_id = shop.user("crime-1", "crime-2", type="purchase")
    sources = ["personal", "item_based", "again", "trending", "latest", "popular"]
    sections = get_sections(
        shop.a,
        *({"source": source, "k": 2} for source in sources),
        {"source": "similar", "item_id": "poetry-1", "k": 2},
        {"source": "together", "item_ids": ["crime-0"], "k": 2},
        user_id=user_id,
    )
    assert [section["source"] for section in sections] == [*sources, "similar", "together"]
    assert len({item_id for section in sections for item_id in get_item_ids(section)}) == 16
    assert len({section["request_id"] for section in sections}) == 8
    assert sections[0]["items"] == shop.b.call("GET", f"/users/{user_id}/recommendations", k=2)["items"]


def test_item_based_sections_name_distinct_recent_items(shop):
    user_id = shop.user("crime-1", "crime-2", "crime-3")
    shop.a.call("POST", "/interactions", {"user_id": user_id, "item_id": "crime-3", "type": "dislike"})
    shop.a.call("PATCH", "/items/crime-2", {"hidden": True})
    sections = get_sections(shop.b, *[{"source": "item_based"}] * 3, user_id=user_id, history=["poetry-4"])
    assert [section.get("item_id") for section in sections] == ["poetry-4", "crime-1", None]
    assert (sections[0]["item_title"], sections[2]["source"]) == ("Poetry-4", "popular")
    assert get_item_ids(sections[0]) == get_item_ids(
        shop.a.call("GET", "/items/poetry-4/similar", user_id=user_id)
    )


def test_earlier_section_yields_to_a_pin_and_to_a_narrow_section(shop):
    wide = {"source": "popular", "k": 10}
    top_ids = get_item_ids(get_sections(shop.a, wide)[0])
    narrow = {"source": "latest", "k": 1, "filter": [f"price:{ITEM_IDS.index(top_ids[0])}"]}
    sections = get_sections(shop.a, wide, narrow, {"source": "trending", "k": 1, "pin": f"1:{top_ids[1]}"})
    assert [get_item_ids(section) for section in sections[1:]] == [top_ids[:1], top_ids[1:2]]
    assert (get_item_ids(sections[0])[:8], len(sections[0]["items"])) == (top_ids[2:], 10)


@pytest.mark.parametrize(
    ("sections", "field"),
    [
        ([{"source": "latest"}, {"source": "latest", "boost": "twice"}], "sections[1].boost"),
        ([{"source": "similar"}], "sections[0].item_id"),
        ([{"k": 3}], "sections[0]"),
        ([{"source": "latest"}] * 13, "sections"),
        ([{"source": "latest", "k": 501}] * 2, "sections"),
    ],
)
def test_invalid_page_gets_422_that_names_the_section(shop, sections, field):
    response = shop.a.http.post("/pages", json={"sections": sections})
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)


def test_random_placements_and_pages_obey_eligibility_on_two_caching_workers(shop):
    """Each list is compared with set arithmetic on the catalogue, while items and placements change."""
    rng, names = random.Random(0), [shop.create_placement() for _ in range(3)]
    seen_ids = {"crime-1", "poetry-1"}
    user_id = shop.user(*seen_ids)
    shop.a.call("POST", "/interactions", {"user_id": user_id, "item_id": "crime-2", "type": "dislike"})
    products = {item_id: item_id for item_id in ITEM_IDS} | {"crime-5": "crime-4"}
    shop.a.call("PATCH", "/items", [{"item_id": i, "group": "variants"} for i in ("crime-4", "crime-5")])
    unavailable_ids, placement_filters = {"crime-2"}, dict.fromkeys(names, frozenset(ITEM_IDS))

    def sample_pins():
        return [f"{position}:{i}" for position, i in enumerate(rng.sample(ITEM_IDS[:15], 2), 1)]

    def check_lists(requests, results):
        page_products = [products[item_id] for result in results for item_id in get_item_ids(result)]
        assert len(page_products) == len(set(page_products))
        for request, result in zip(requests, results, strict=True):
            eligible_ids = (
                placement_filters[request["placement"]] & FILTERS[request["filter"][0]] - unavailable_ids
            )
            assert set(get_item_ids(result)) <= eligible_ids
            assert all(item.get("pinned") for item in result["items"] if item["item_id"] in seen_ids)
            if len(result["items"]) != request["k"]:
                assert {products[item_id] for item_id in eligible_ids - seen_ids} <= set(page_products)

    for step in range(30):
        writer, name, filters = rng.choice(shop[:2]), rng.choice(names), rng.sample(list(FILTERS), 1)
        definition = {
            "source": rng.choice(["personal", "personal", "item_based", "trending", "latest", "popular"]),
            "filter": filters,
            "boost": f"{rng.choice([0.01, 1e9])}:{rng.choice(list(FILTERS))}",
            "pin": sample_pins(),
        }
        writer.call("PUT", f"/placements/{name}", definition)
        placement_filters[name] = FILTERS[filters[0]]
        if step % 3 == 0:
            change = rng.choice([{"hidden": True}, {"properties": {"stock": 0}}, {"expires_at": time.time()}])
            writer.call("PATCH", f"/items/{(item_id := rng.choice(ITEM_IDS[:20]))}", change)
            unavailable_ids.add(item_id)
        requests = [
            {"placement": name, "k": rng.choice([4, 15]), "filter": rng.sample(list(FILTERS), 1)}
            for name in names
        ]
        check_lists(requests, get_sections(rng.choice(shop[:2]), *requests, user_id=user_id))
        for api in shop.a, shop.b, shop.a:
            check_lists(requests[:1], [api.call("GET", f"/users/{user_id}/recommendations", **requests[0])])
