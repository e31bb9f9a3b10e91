from datetime import UTC, datetime

import numpy as np
import pytest

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.eligibility.filters import match_filters
from kgserve.index.fields import get_item_fields
from kgserve.service.list_rules import RuleError, RuleOptions, resolve_rules
from kgserve.store.catalogue import read_changes
from kgserve.store.database import open_database
from kgserve.store.items import put_items
from kgserve.store.settings import load_settings

DAY = 86_400
NOW = datetime(2030, 6, 15, 12, tzinfo=UTC).timestamp()
ITEMS = {
    "tee": {
        "attributes": {"category": ["Clothing > Shirts > Tees"], "brand": ["Café"]},
        "properties": {"latitude": 52.52, "longitude": 13.40, "price": 10},
        "image": "/tee.png",
        "expires_at": NOW + DAY,
    },
    "tee-red": {"group": "tee", "attributes": {"colour": ["Red"]}, "properties": {"price": 30}},
    "tee-blue": {"group": "tee", "attributes": {"colour": ["Blue"]}},
    "cloth": {
        "attributes": {"category": ["Cloth"], "genre": ["Romance", "Comedy"], "season": ["2030-03-01"]},
        "properties": {
            "latitude": 52.39,
            "longitude": 13.06,
            "aisle": "Home>Linen",
            "event": "2030-07-01T20:00Z",
        },
        "published_at": NOW - 8 * DAY,
    },
    "novel": {
        "attributes": {"genre": ["ROMANCE"]},
        "properties": {"street": "Straße", "size": "2m", "url": "/novel"},
        "published_at": NOW - DAY,
    },
    "embargoed": {"published_at": NOW + 60},
}


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    with open_database(load_settings(home=tmp_path_factory.mktemp("home"))) as database:
        put_items(database, list(ITEMS.items()))
        return Catalogue.from_changes(read_changes(database, 0))


def match_ids(catalogue, now=NOW, **options):
    item_mask = match_filters(resolve_rules(RuleOptions(**options), catalogue, now).filters, catalogue, now)
    return " ".join(catalogue.item_ids[key] for key in np.flatnonzero(item_mask))


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["genre:romance"], "cloth novel"),
        (["genre:Romance", "genre:Comedy"], "cloth"),
        (["brand:CAFE\u0301"], "tee tee-red tee-blue"),
        (["street:STRASSE", "size:2M"], "novel"),
        (["category:clothing"], "tee tee-red tee-blue"),
        (["category:Clothing>shirts"], "tee tee-red tee-blue"),
        (["category:Cloth"], "cloth"),
        (["category:Shirts"], ""),
        (["aisle:home"], "cloth"),
        (["category:Clothing", "colour:red"], "tee-red"),
        (["price:..20"], "tee tee-blue"),
        (["-category:Clothing"], "cloth novel"),
        (["-colour:red"], "tee-blue cloth novel"),
        (["published_at:-7d.."], "novel"),
        (["published_at:..-1w"], "cloth"),
        (["published_at:2030-06-14"], "novel"),
        (["published_at:..2030-06-07"], "cloth"),
        (["published_at:2030-06-14T13:00:00+02:00.."], "novel"),
        (["expires_at:now.. 2d"], "tee tee-red tee-blue"),
        (["event:now..+30d", "season:2030-01-01.."], "cloth"),
        (["event:0.."], ""),
    ],
)
def test_required_filters_select_matching_items(catalogue, filters, expected):
    assert match_ids(catalogue, required_filter=filters) == expected


def test_filters_of_another_clause_only_narrow(catalogue):
    stored, added = (
        resolve_rules(RuleOptions(filter=[text]), catalogue, NOW, clause).filters
        for text, clause in (("genre:Comedy", "stored"), ("genre:Romance", ""))
    )
    assert np.flatnonzero(match_filters(stored | added, catalogue, NOW)).tolist() == [catalogue.keys["cloth"]]


def test_radius_is_a_great_circle_distance(catalogue):
    # The two points are 27.2 km apart.
    assert match_ids(catalogue, geo_radius="52.52,13.40,27") == "tee tee-red tee-blue"
    assert match_ids(catalogue, geo_radius="52.52, 13.40, 27.4") == "tee tee-red tee-blue cloth"


def test_publication_interval_includes_its_start_and_excludes_its_end(catalogue):
    assert "embargoed" not in match_ids(catalogue, NOW + 59.9)
    assert match_ids(catalogue, NOW + 60) == "tee tee-red tee-blue cloth novel embargoed"
    assert match_ids(catalogue, NOW + DAY) == "cloth novel embargoed"
    change_times = [catalogue.get_next_change_time(NOW + offset) for offset in (0, 60, DAY)]
    assert change_times == [NOW + 60, NOW + DAY, np.inf]


def test_fields_fall_back_to_properties_relations_and_the_parent(catalogue):
    names = ["price", "image", "colour", "expires_at", "url"]
    assert get_item_fields(catalogue, catalogue.keys["tee-red"], names) == dict(
        zip(names, [30, "/tee.png", ["Red"], "2030-06-16T12:00:00Z", None], strict=True)
    )
    assert get_item_fields(catalogue, catalogue.keys["novel"], ["url"]) == {"url": "/novel"}


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("required_filter", "gnere:x", "names no relation"),
        ("required_filter", "published_at:yesterday..", "needs a date"),
        ("geo_radius", "52,13", "latitude, a longitude and kilometres"),
        ("geo_radius", "152,13,1", "within ±90"),
        ("geo_radius", "52,13,0", "radius above 0"),
        ("boost", "genre:Comedy", "a factor and a filter"),
        ("boost", "0:genre:Comedy", "above 0"),
        ("boost", "1e999:genre:Comedy", "finite"),
        ("boost", "2:gnere:Comedy", "names no relation"),
        ("pin", "0:tee", "position from 1"),
        ("pin", ["1:tee", "1:novel"], "another pin"),
        ("max_items_per", "brand", "count from 1"),
        ("max_items_per", "artist:2", "names no relation"),
        ("interests", "-genre:Comedy", "negated"),
        ("fields", "price,cost", "'cost' names no"),
    ],
)
def test_wrong_rule_is_named(catalogue, option, value, message):
    with pytest.raises(RuleError, match=message) as error:
        resolve_rules(RuleOptions(**{option: value}), catalogue, NOW)
    assert error.value.option == option
