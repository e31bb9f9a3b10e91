"""The rules stage, against a direct implementation over the complete unfiltered ranking."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from kgserve.index.manifest import SearchConfig
from kgserve.index.requests import RankingRequest
from kgserve.service.list_rules import RuleOptions, resolve_rules
from tests.index.harness import build_changes, build_events, create_recommender
from tests.synthetic import make_version

ITEM_COUNT, GENRE_COUNT = 2_400, 6  # more than EXACT_ROW_LIMIT, so that boosts are retrieved by tier
LINKS = {
    key: [("genre", f"g{key % GENRE_COUNT}"), ("artist", f"a{key % 60}"), ("label", f"l{key % 7}")]
    for key in range(1, ITEM_COUNT + 1)
}
DISLIKED_ITEM = 12
EVENTS = build_events(*((key, "purchase", 0) for key in range(6, 200, 6)), (DISLIKED_ITEM, "dislike", 1))


@pytest.fixture(scope="module")
def version():
    generator, links = random.Random(0), {str(key): pairs for key, pairs in LINKS.items()}
    histories = [generator.sample(list(links)[user % GENRE_COUNT :: GENRE_COUNT], 8) for user in range(1500)]
    return make_version(list(links), links, histories, catalogue_revision=1)


@pytest.fixture(scope="module")
def recommender(version):
    return create_recommender(version, LINKS)


def recommend(recommender, request, **options):
    rules = resolve_rules(RuleOptions(**options), recommender.catalogue, 0)
    return recommender.recommend_items([request._replace(filters=rules.filters, rules=rules.ranking)])[0]


def count_items(result, link):
    return sum(link in LINKS[key] for key in result.items)


def rank_directly(base, scale, boosts, excluded_label, limits, pins, k):
    scores = dict(zip(base.items, base.scores.tolist(), strict=True))
    for key, score in scores.items():
        factor = math.prod(factor for factor, link in boosts if link in LINKS[key])
        scores[key] = score + (scale * math.log(factor) if scale else (score + 1e-3) * (factor - 1))
    pins = {
        position: key
        for position, key in pins.items()
        if position <= k and excluded_label not in LINKS[key] and key not in (DISLIKED_ITEM, 18)
    }
    counts, expected = Counter(link for key in pins.values() for link in LINKS[key]), []
    for key in sorted(scores, key=lambda key: (-scores[key], key)):
        is_within_limits = all(counts[link] < limits.get(link[0], math.inf) for link in LINKS[key])
        if is_within_limits and excluded_label not in LINKS[key] and key not in pins.values():
            expected.append(key)
            counts.update(LINKS[key])
    for position, key in sorted(pins.items()):
        expected.insert(position - 1, key)
    return expected, scores


@pytest.mark.parametrize("source", ["personal", "similar", "together", "again", "popular"])
def test_random_rules_match_a_direct_implementation(recommender, source):
    generator = random.Random(source)
    seeds = [18] if source in ("similar", "together") else []
    request = RankingRequest(source, EVENTS, seed_items=seeds, exclude=[18], k=ITEM_COUNT)
    base = recommend(recommender, request)
    profile = recommender.manifest.lists.get(base.source)
    for _ in range(25):
        k, label = generator.choice([1, 10, 40]), ("label", f"l{generator.randrange(14)}")
        boosts = [
            (generator.choice([0.25, 3, 1000]), generator.choice(LINKS[generator.randint(1, ITEM_COUNT)]))
            for _ in range(generator.randrange(4))
        ]
        limits = {name: generator.randint(1, 3) for name in ("genre", "artist") if generator.random() < 0.4}
        pinned_keys = generator.sample([6, DISLIKED_ITEM, 18, 19, 30, 2001], generator.randrange(4))
        pins = dict(zip(generator.sample(range(1, 15), 3), pinned_keys, strict=False))
        result = recommend(
            recommender,
            request._replace(k=k),
            filter=[f"-label:{label[1]}"],
            boost=[f"{factor}:{relation}:{entity}" for factor, (relation, entity) in boosts],
            pin=[f"{position}:{key}" for position, key in pins.items()],
            max_items_per=[f"{name}:{count}" for name, count in limits.items()],
        )
        expected, scores = rank_directly(
            base, profile and profile.log_odds_scale, boosts, label, limits, pins, k
        )
        assert (result.items, result.has_more) == (expected[:k], len(expected) > k)
        for key, score in zip(result.items, result.scores, strict=True):
            assert score == pytest.approx(scores.get(key, score), rel=1e-4, abs=1e-4)
        np.testing.assert_allclose(result.components.sum(axis=1), result.scores, rtol=1e-4, atol=1e-4)


def test_pins_and_limits_continue_across_pages(recommender):
    options, request = {"pin": ["2:7", "9:2001"], "max_items_per": "artist:1"}, RankingRequest(events=EVENTS)
    shown_items = []
    for _ in range(3):
        page_request = request._replace(k=4, previous_items=list(shown_items))
        shown_items += recommend(recommender, page_request, **options).items
    assert shown_items == recommend(recommender, request._replace(k=12), **options).items
    assert (shown_items[1], shown_items[8]) == (7, 2001)


def test_diversity_keeps_pins_and_limits(recommender):
    request = RankingRequest(events=EVENTS, diversity=0.8, explain=True)
    result = recommend(recommender, request, pin="3:7", max_items_per="label:2", boost="2:genre:g1")
    assert (len(result.items), len(result.explanations), result.items[2]) == (10, 10, 7)
    assert max(Counter(key % 7 for key in result.items).values()) == 2


def test_boosted_items_become_candidates_of_approximate_retrieval(version):
    search = SearchConfig(candidate_count=20, knn_candidate_count=20)
    recommender, request = (
        create_recommender(version.replace_manifest(search=search), LINKS),
        RankingRequest(events=EVENTS),
    )
    assert count_items(recommend(recommender, request), ("artist", "a1")) == 0
    assert count_items(recommend(recommender, request, boost="1e15:artist:a1"), ("artist", "a1")) == 10
    assert count_items(recommend(recommender, request, boost="1e-15:genre:g0"), ("genre", "g0")) == 0


def test_boost_shows_the_variant_that_it_matches():
    links = {1: [("colour", "blue")], 2: [("colour", "red")], 3: [("colour", "green")]}
    recommender, changes = create_recommender(None, links), build_changes(links, revision=2)
    changes.items[0].group = changes.items[1].group = "shirt"
    recommender.apply_changes(changes)
    assert recommend(recommender, RankingRequest(), boost="2:colour:red").items == [2, 3]
    assert recommend(recommender, RankingRequest(), boost="0.5:colour:blue").items == [2, 3]


def test_interests_lead_a_new_users_list_and_fade_with_the_history(recommender):
    new_user, customer = (
        recommend(recommender, request, interests="genre:g3")
        for request in (RankingRequest(), RankingRequest(events=EVENTS))
    )
    assert (new_user.source, count_items(new_user, ("genre", "g3"))) == ("personal", 10)
    assert count_items(customer, ("genre", "g0")) >= 8
