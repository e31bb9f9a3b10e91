"""Random writes and reads on two servers, each list checked against a plain exhaustive reference."""

import random

import numpy as np
import pytest
from scipy.special import expit

from kgserve.index.version_files import load_version
from kgserve.store.settings import DEFAULT_WEIGHTS
from tests.api.harness import Api, publish_synthetic_version

ITEMS, TRAINED = [f"i{n}" for n in range(24)], 16
USERS, GENRES = ["ann", "bo", "cy"], ["a", "b", "c", "d"]
TYPES, SEEN = ["view", "purchase", "dislike"], ["purchase"]
FILTERS = {
    "genre:a": lambda item: "a" in item["attributes"]["genre"],
    "genre:b": lambda item: "b" in item["attributes"]["genre"],
    "-genre:c": lambda item: "c" not in item["attributes"]["genre"],
    "price:..5": lambda item: item["properties"]["price"] <= 5,
    "market:UK": lambda item: "UK" in item["properties"]["market"],
}


def generate_item(generator):
    return {
        "attributes": {"genre": generator.sample(GENRES, generator.randint(1, 2))},
        "properties": {
            "price": generator.randint(1, 9),
            "stock": generator.randint(0, 6),
            "market": generator.sample(["UK", "FR"], 1),
        },
        "group": generator.choice([None] * 4 + ["g", "h"]),
        "hidden": generator.random() < 0.1,
        "repeatable": generator.random() < 0.2,
    }


class Reference:
    """The expected state in plain dicts, and the score formula in plain NumPy."""

    def __init__(self, items):
        self.items, self.keys, self.events = dict(items), list(items), {user: [] for user in USERS}
        self.trained_genres = [item["attributes"]["genre"] for item in items.values()]

    def put_item(self, item_id, item):
        self.items[item_id] = item
        self.keys += [item_id] * (item_id not in self.keys)

    def get_products(self):
        products = {}
        for item_id in filter(self.items.__contains__, self.keys):
            products.setdefault(self.items[item_id]["group"] or item_id, []).append(item_id)
        return list(products.values())

    def is_eligible(self, item, filters):
        by_name = {}
        for text in filters:
            by_name.setdefault(text.partition(":")[0], []).append(FILTERS[text](item))
        return not item["hidden"] and item["properties"]["stock"] > 0 and all(map(any, by_name.values()))

    def list_eligible_items(self, user, filters, exclude, include_seen):
        """Yield the variant that represents each eligible product."""
        for variants in self.get_products():
            types = {type for item, type in self.events[user] if item in variants}
            is_repeatable = include_seen or any(self.items[item]["repeatable"] for item in variants)
            passing = [item for item in variants if self.is_eligible(self.items[item], filters)]
            if (
                passing
                and exclude not in variants
                and "dislike" not in types
                and (is_repeatable or "purchase" not in types)
            ):
                yield passing[0]

    def compute_embedding_scores(self, user, version):
        """Return cf + attribute by item id, from the version's embeddings; None if the user has no signal."""
        attribute_indices = {entity: index for index, (_, entity) in enumerate(version.attribute_names)}
        attribute_embeddings = version.attributes.embeddings.astype(float)
        products = self.get_products()
        links = np.zeros((len(products), len(GENRES)))
        for product, variants in enumerate(products):
            links[
                product,
                [
                    attribute_indices[genre]
                    for item in variants
                    for genre in self.items[item]["attributes"]["genre"]
                ],
            ] = 1
        cf, cf_input, bias = self.get_collaborative_embeddings(products, links, version, attribute_indices)
        weights = self.compute_history_weights(user, products)
        if not weights.any():
            return None
        i = normalize_l2(links @ attribute_embeddings)
        frequencies = weights / np.sqrt(links.sum(axis=1)) @ links
        u, formula = frequencies @ attribute_embeddings, version.manifest.formula
        gate = expit(i @ u / frequencies.sum())
        scores = cf @ normalize_l2(weights @ cf_input) * formula.cf_length + bias
        scores += i @ (normalize_l2(u) * formula.attribute_length - version.mean_user) * gate
        return {item: score for variants, score in zip(products, scores, strict=True) for item in variants}

    def get_collaborative_embeddings(self, products, links, version, attribute_indices):
        """A new product has the mean of the trained items of its genres, each genre weighted by size^-0.5."""
        trained_links = np.zeros((TRAINED, len(GENRES)))
        for row, genres in enumerate(self.trained_genres):
            trained_links[row, [attribute_indices[genre] for genre in genres]] = 1
        mixing = links @ (trained_links * trained_links.sum(axis=0) ** -1.5).T
        mixing /= mixing.sum(axis=1, keepdims=True)
        for product, variants in enumerate(products):
            if rows := [ITEMS.index(item) for item in variants if item in ITEMS[:TRAINED]]:
                mixing[product] = np.eye(TRAINED)[min(rows)]
        return mixing @ version.items.cf, mixing @ version.items.cf_input, mixing @ version.items.bias

    def compute_history_weights(self, user, products):
        weights, last_positions = np.zeros(len(products)), np.full(len(products), -1)
        for product, variants in enumerate(products):
            events = [(n, type) for n, (item, type) in enumerate(self.events[user]) if item in variants]
            if events and all(type != "dislike" for _, type in events):
                values = [DEFAULT_WEIGHTS[type] for _, type in events]
                weights[product] = max(values) * (1 + np.log(sum(values) / max(values)) / 2)
                last_positions[product] = events[-1][0]
        later_item_counts = (last_positions > last_positions[:, None]).sum(axis=1)
        return weights / (1 + later_item_counts / 20)


def normalize_l2(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def apply_random_write(api, reference, generator):
    item_id, user, action = generator.choice(ITEMS), generator.choice(USERS), generator.random()
    if action < 0.35 or item_id not in reference.items:
        reference.put_item(item_id, generate_item(generator))
        api.call("PUT", f"/items/{item_id}", reference.items[item_id])
    elif action < 0.5:
        change = {generator.choice(["price", "stock"]): generator.randint(0, 9)}
        reference.items[item_id]["properties"] |= change
        api.call("PATCH", "/items", [{"item_id": item_id, "properties": change}])
    elif action < 0.56:
        del reference.items[item_id]
        api.call("DELETE", f"/items/{item_id}")
    elif action < 0.6:
        reference.events[user] = []
        api.call("DELETE", f"/users/{user}")
    else:
        reference.events[user].append((item_id, generator.choice([*TYPES, "view"])))
        api.call(
            "POST",
            "/interactions",
            {"user_id": user, "item_id": item_id, "type": reference.events[user][-1][1]},
        )


def test_every_list_matches_the_reference(fresh_settings):
    settings, generator = fresh_settings(), random.Random(11)
    reference = Reference({item: generate_item(generator) | {"group": None} for item in ITEMS[:TRAINED]})
    links = {
        i: [("genre", genre) for genre in item["attributes"]["genre"]] for i, item in reference.items.items()
    }
    queries = [
        (
            generator.choice([3, 30]),
            generator.sample(list(FILTERS), n % 4),
            generator.choice(ITEMS),
            generator.random() < 0.3,
        )
        for n in range(8)
    ]
    with Api(settings, seen_types="purchase") as a:
        a.call("POST", "/items", [{"item_id": item_id, **item} for item_id, item in reference.items.items()])
        version = publish_synthetic_version(
            settings, ITEMS[:TRAINED], links, [generator.sample(ITEMS[:TRAINED], 4) for _ in range(30)]
        )
        for _ in range(30):
            apply_random_write(a, reference, generator)
        with Api(settings, seen_types="purchase") as b:  # starts late, and must still agree
            a.wait_for(version)
            for _ in range(150):
                apply_random_write(generator.choice([a, b]), reference, generator)
                user, (k, filters, exclude, include_seen) = generator.choice(USERS), generator.choice(queries)
                options = {"k": k, "filter": filters, "exclude": exclude, "include_seen": include_seen}
                api = generator.choice([a, b])
                listed = api.call("GET", f"/users/{user}/recommendations", **options)
                served = {item["item_id"]: item["score"] for item in listed["items"]}
                eligible = list(reference.list_eligible_items(user, filters, exclude, include_seen))
                assert served.keys() <= set(eligible)
                assert len(served) == len(listed["items"]) == min(k, len(eligible))
                assert list(served.values()) == sorted(served.values(), reverse=True)
                ranked_items = api.call("POST", f"/users/{user}/rank", {"item_ids": eligible})["items"]
                if listed["source"] == "personal":
                    best = [item["score"] for item in ranked_items[:k]]
                    assert list(served.values()) == pytest.approx(best, abs=1e-5)
                expected = reference.compute_embedding_scores(
                    user, load_version(settings.home / "models" / version)
                )
                assert listed["source"] == ("personal" if expected else "popular")
                for item in listed["items"] if expected else ():
                    terms = item["components"]["cf"] + item["components"]["attribute"]
                    assert terms == pytest.approx(expected[item["item_id"]], abs=1e-4)
