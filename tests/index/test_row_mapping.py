"""Binding a changing catalogue to a trained version."""

import random
from dataclasses import replace

import numpy as np
import pytest

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import EventRules, Events
from kgserve.index.realtime.activity import Activity
from kgserve.index.realtime.state import EventState
from kgserve.index.recommender import Recommender
from kgserve.index.requests import RankingRequest
from kgserve.store.catalogue import read_changes
from kgserve.store.database import open_database, read_state
from kgserve.store.items import delete_item, patch_items, put_items
from tests.synthetic import make_version

PRODUCTS = 12
TRAINED = {
    f"p{n}-{variant}": {
        "attributes": {"genre": [f"g{n % 3}"], "colour": [f"c{(n + variant) % 4}"]},
        "group": f"p{n}" if n < 4 else None,
    }
    for n in range(PRODUCTS)
    for variant in range(3 if n < 4 else 1)
}


def build_trained_version(revision):
    generator, products = random.Random(0), [f"p{n}" for n in range(PRODUCTS)]
    links = {product: set() for product in products}
    for item_id, item in TRAINED.items():
        links[item_id.split("-")[0]] |= {(name, values[0]) for name, values in item["attributes"].items()}
    version = make_version(
        products, links, [generator.sample(products, 3) for _ in range(60)], catalogue_revision=revision
    )
    item_rows = np.array([products.index(item_id.split("-")[0]) for item_id in TRAINED], np.int32)
    return replace(version, item_ids=list(TRAINED), item_rows=item_rows)


def apply_random_change(database, generator, present):
    item_id = generator.choice(sorted(present))
    match generator.choice(["relink", "restore", "regroup", "delete", "add"]):
        case "relink":
            patch_items(database, [(item_id, {"attributes": {"colour": [f"c{generator.randrange(6)}"]}})])
        case "restore":
            present.add(item_id := generator.choice(list(TRAINED)))
            put_items(database, [(item_id, TRAINED[item_id])])
        case "regroup":
            patch_items(database, [(item_id, {"group": generator.choice([None, "p0", "p1", "other"])})])
        case "delete" if len(present) > 10:
            present.remove(item_id)
            delete_item(database, item_id)
        case "add":
            present.add(item_id := f"new{generator.randrange(4)}")
            put_items(database, [(item_id, generator.choice(list(TRAINED.values())))])


def sync_and_score(recommender, database, history):
    recommender.apply_changes(read_changes(database, recommender.catalogue.revision))
    keys = recommender.catalogue.find_keys(history)
    requests = [
        RankingRequest(events=Events.create_visits(keys), k=50),
        RankingRequest("similar", seed_items=keys[:1], k=50),
    ]
    return [
        dict(zip(result.items, result.scores, strict=True))
        for result in recommender.recommend_items(requests)
    ]


@pytest.mark.parametrize("seed", range(6))
def test_incrementally_updated_worker_scores_as_a_new_worker(sqlite_settings, seed):
    generator, present = random.Random(seed), set(TRAINED)
    with open_database(sqlite_settings) as database:
        put_items(database, list(TRAINED.items()))
        version = build_trained_version(read_state(database).catalogue_revision)

        def start_worker():
            catalogue = Catalogue.from_changes(read_changes(database, 0))
            state = EventState(EventRules(["view"], {"view": 1}, []), Activity())
            return Recommender(version, catalogue, state, lambda: 0)

        running_worker = start_worker()
        for _ in range(60):
            for _ in range(generator.choice([1, 1, 3])):
                apply_random_change(database, generator, present)
            history = generator.sample(sorted(present), 3)
            expected = sync_and_score(start_worker(), database, history)
            assert sync_and_score(running_worker, database, history) == [
                pytest.approx(scores, abs=1e-5) for scores in expected
            ]
