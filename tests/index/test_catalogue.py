import random

import numpy as np
import pytest

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.eligibility.filters import FilterError, match_filters, parse_filters
from kgserve.index.eligibility.links import MAX_PENDING_ITEMS, LinkIndex, encode_link
from kgserve.store.catalogue import read_changes
from kgserve.store.database import open_database
from kgserve.store.items import patch_items, put_items

ITEMS = {
    "boots": {"attributes": {"kind": ["shoes"], "year": ["1999"]}, "properties": {"price": 80, "sale": True}},
    "clogs": {"attributes": {"kind": ["shoes", "a:b"]}, "properties": {"price": 20, "market": ["UK", "FR"]}},
    "scarf": {
        "attributes": {"kind": ["wool"], "year": ["2005"]},
        "properties": {"market": "UK", "sale": False},
    },
    "sold": {"attributes": {"kind": ["shoes"]}, "properties": {"price": 20, "stock": 0}},
}


@pytest.fixture
def store(sqlite_settings):
    with open_database(sqlite_settings) as database:
        put_items(database, list(ITEMS.items()))
        yield database


def sync_catalogue(database, catalogue=None):
    catalogue = catalogue or Catalogue()
    catalogue.apply_changes(read_changes(database, catalogue.revision))
    return catalogue


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([], "boots clogs scarf"),
        (["kind:shoes", "kind:wool"], "boots clogs scarf"),
        (["kind:shoes", "market:UK"], "clogs"),
        (["-kind:wool", "-market:FR"], "boots"),
        (["kind:a:b"], "clogs"),
        (["kind:hats"], ""),
        (["price:..20"], "clogs"),
        (["price:20.5.."], "boots"),
        (["price:-5..1e1", "price:80"], "boots"),
        (["-price:..50"], "boots scarf"),
        (["sale:false"], "scarf"),
        (["year:2000.."], "scarf"),
    ],
)
def test_filters_select_available_matching_items(store, filters, expected):
    catalogue = sync_catalogue(store)
    item_mask = match_filters(parse_filters(filters, catalogue, 0), catalogue, 0)
    assert [catalogue.item_ids[key] for key in np.flatnonzero(item_mask)] == expected.split()


def test_repeatedly_updated_property_matches_only_its_last_value(store):
    catalogue = sync_catalogue(store)
    for price in range(100, 160):
        patch_items(store, [("boots", {"properties": {"price": price, "market": [f"m{price}"]}})])
        sync_catalogue(store, catalogue)
    for text, count in {
        "price:159": 1,
        "price:21..158": 0,
        "market:m159": 1,
        "market:m158": 0,
        "market:UK": 2,
    }.items():
        assert match_filters(parse_filters([text], catalogue, 0), catalogue, 0).sum() == count


def test_unknown_filter_name_error_lists_the_known_names(store):
    with pytest.raises(FilterError, match="kind, market, price"):
        parse_filters(["colour:red"], sync_catalogue(store), 0)


def test_digest_ignores_property_values_and_is_independent_of_update_order(store):
    synced = sync_catalogue(store)
    first = synced.digest
    patch_items(store, [("boots", {"properties": {"price": 1, "stock": 7}})])
    assert sync_catalogue(store, synced).digest == first
    for change in {"properties": {"stock": 0}}, {"title": "Boots"}, {"attributes": {"kind": ["hats"]}}:
        before = synced.digest
        patch_items(store, [("boots", change)])
        assert before != sync_catalogue(store, synced).digest == sync_catalogue(store).digest


def test_forward_and_inverted_links_agree_after_small_and_large_updates():
    generator, links, expected, item_count = random.Random(3), LinkIndex(), {}, 2 * MAX_PENDING_ITEMS
    for count in 3, MAX_PENDING_ITEMS + 1, 1, 200, 200, 200, 5:
        changed = {
            item: generator.sample(range(6), generator.randint(0, 3))
            for item in generator.sample(range(item_count), count)
        }
        rows = [(item, 1, entity) for item, entities in changed.items() for entity in entities]
        links.replace_items(list(changed), np.array(rows, int).reshape(-1, 3))
        expected |= changed
        for item in range(item_count):
            assert sorted(links.get_codes(item)) == sorted(
                encode_link(1, entity) for entity in expected.get(item, ())
            )
        matching_items = np.flatnonzero(links.match_items([encode_link(1, 2), encode_link(1, 4)], item_count))
        assert set(matching_items) == {item for item, entities in expected.items() if {2, 4} & set(entities)}
