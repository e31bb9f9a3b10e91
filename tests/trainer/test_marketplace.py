"""A synthetic marketplace whose listings last five days, so that most trained items have expired."""

import itertools
import random
import time

import pytest

from kgserve.index.requests import RankingRequest
from kgserve.store.database import open_database
from kgserve.store.events import write_events
from kgserve.store.items import put_items
from kgserve.store.records import Event
from kgserve.trainer.exporting.batch_recommender import BatchRecommender
from tests.trainer.datasets import train

DAY, DAY_COUNT, USER_COUNT, LISTINGS_PER_DAY = 86_400, 30, 300, 3
SEGMENTS = list(
    itertools.product(["Oslo", "Lima", "Pune", "Cork"], ["bike", "sofa", "camera", "guitar", "tent"])
)
ADJECTIVES = ["used", "vintage", "cheap", "large", "small", "rare", "clean", "red", "black", "classic"]


def build_listing(generator, segment, published_at, has_attributes):
    city, category = segment
    adjectives = " ".join(generator.sample(ADJECTIVES, 2))
    fields = {"published_at": published_at, "expires_at": published_at + 5 * DAY}
    if has_attributes:
        return fields | {"title": adjectives, "attributes": {"city": [city], "category": [category]}}
    return fields | {"title": f"{adjectives} {category} in {city}"}


def store_marketplace(database, settings, generator, has_attributes):
    """Four of five views are in the user's own segment, and newer listings are viewed more."""
    now, listings = time.time(), {segment: {} for segment in SEGMENTS}
    for segment, index in itertools.product(SEGMENTS, range(DAY_COUNT * LISTINGS_PER_DAY)):
        published_at = now - generator.uniform(0, DAY_COUNT) * DAY
        listings[segment][f"{segment} {index}"] = build_listing(
            generator, segment, published_at, has_attributes
        )
    put_items(database, [pair for items in listings.values() for pair in items.items()])
    events = []
    for user, _ in itertools.product(range(USER_COUNT), range(20)):
        timestamp = now - generator.uniform(0, DAY_COUNT - 5) * DAY
        segment = SEGMENTS[user % len(SEGMENTS)] if generator.random() < 0.8 else generator.choice(SEGMENTS)
        ages = {
            item_id: (timestamp - fields["published_at"]) / DAY
            for item_id, fields in listings[segment].items()
        }
        [item_id] = generator.choices(list(ages), [0.7**age * (0 <= age < 5) for age in ages.values()])
        events.append(Event(f"u{user}", item_id, timestamp=timestamp))
    write_events(database, settings, [events])


def measure_new_listing_rate(database, settings, generator, has_attributes):
    """Add a listing to each segment, and return the fraction of users whose top ten has that of theirs."""
    now = time.time()
    put_items(
        database,
        [(f"new {segment}", build_listing(generator, segment, now, has_attributes)) for segment in SEGMENTS],
    )
    batch = BatchRecommender(database, settings, None).select_users(
        [f"u{user}" for user in range(USER_COUNT)]
    )
    recommender, catalogue = batch.recommender, batch.recommender.catalogue
    [block] = batch.map_blocks(lambda block: block, lambda *_: None)
    requests = [RankingRequest(events=block.events.get_user_events(user)) for user in range(USER_COUNT)]
    lists = [result.items for result in recommender.recommend_items(requests)]
    assert catalogue.times["expires_at"][lists].min() > now
    new_keys = [catalogue.keys[f"new {segment}"] for segment in SEGMENTS]
    return sum(key in keys for key, keys in zip(itertools.cycle(new_keys), lists)) / USER_COUNT


@pytest.mark.parametrize("has_attributes", [True, False])
def test_most_users_get_the_new_listing_of_their_city_and_category(sqlite_settings, has_attributes):
    generator = random.Random(0)
    with open_database(sqlite_settings) as database:
        store_marketplace(database, sqlite_settings, generator, has_attributes)
        train(database, sqlite_settings, model="paths", force=True)
        assert measure_new_listing_rate(database, sqlite_settings, generator, has_attributes) > 0.8
