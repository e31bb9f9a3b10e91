"""Real-time counts and transitions, against their definitions in plain Python."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from kgserve.index.events import SECONDS_PER_DAY as DAY
from kgserve.index.events import EventBatch
from kgserve.index.realtime.counts import HALF_LIFE_DAYS
from kgserve.index.requests import RankingRequest
from tests.index.harness import build_changes, build_events, create_recommender, replace_histories
from tests.synthetic import make_version

ITEMS = dict.fromkeys(range(12), ())
TYPE_WEIGHTS = {"view": 1, "like": 2, "purchase": 4}


def create_realtime_recommender(**weights):
    version = make_version(list(map(str, ITEMS)), {}, [["0", "1"]] * 3, catalogue_revision=1)
    profile = version.manifest.lists["personal"].model_copy(
        update={"weights": {"item_bias": 1e-9, **weights}}
    )
    return create_recommender(version.replace_manifest(lists={"personal": profile}), ITEMS)


def get_scores(recommender, source="personal", events=(), **options):
    [result] = recommender.recommend_items([RankingRequest(source, build_events(*events), k=20, **options)])
    return dict(zip(result.items, result.scores.tolist(), strict=True))


def get_counts(recommender):
    query = recommender.build_query("popular", EventBatch.from_users([build_events()]), np.zeros(1, int))
    return {name: counts[: len(ITEMS)] for name, counts in query.context.activity.counts.items()}


def compute_expected_counts(events_by_user):
    """The events have distinct timestamps, and no returns."""
    last_times = sorted(max(event[2] for event in events) for events in events_by_user.values())
    watermark, pairs = last_times[-5] if len(last_times) >= 5 else -math.inf, []
    for events in events_by_user.values():
        for item in {event[0] for event in events}:
            item_events = sorted((time, type) for each, type, time in events if each == item)
            rating_types = [type for _, type in item_events if type in ("like", "dislike")]
            positive = [(time, TYPE_WEIGHTS[type]) for time, type in item_events if type != "dislike"]
            if rating_types[-1:] != ["dislike"]:
                pairs.append((item, positive[-1][0], max(weight for _, weight in positive)))
    counts = {name: np.zeros(len(ITEMS)) for name in HALF_LIFE_DAYS}
    for name, days in HALF_LIFE_DAYS.items():
        for item, time, weight in pairs:
            counts[name][item] += (
                weight * 0.5 ** (max(watermark - time, 0) / DAY / days) / np.mean([pair[2] for pair in pairs])
            )
    return counts


@pytest.mark.parametrize("seed", range(3))
def test_incremental_state_equals_the_definition_and_a_rebuilt_state(seed):
    generator, events_by_user = random.Random(seed), {}
    running = create_realtime_recommender(transitions=1, recent_transitions=1, session_transitions=1)
    for step in range(80):
        users = generator.sample(range(1, 15), generator.randint(1, 3))
        for user in users:
            time = (step + generator.uniform(-20, 0) * (generator.random() < 0.3) + generator.random()) * DAY
            event = generator.randrange(12), generator.choice([*TYPE_WEIGHTS, "dislike"]), time
            events_by_user.setdefault(user, []).append(event)
        replace_histories(running, {user: events_by_user[user] for user in users})
        for name, expected in compute_expected_counts(events_by_user).items():
            np.testing.assert_allclose(get_counts(running)[name], expected, rtol=1e-5, atol=1e-8)
        if step % 10 == 9:
            restarted = create_realtime_recommender(
                transitions=1, recent_transitions=1, session_transitions=1
            )
            replace_histories(restarted, events_by_user)
            history = events_by_user[users[0]]
            assert get_scores(running, events=history) == pytest.approx(
                get_scores(restarted, events=history), abs=1e-5
            )


def rank_popular_items(events_by_user, recommender=None):
    recommender = recommender or create_recommender(None, ITEMS)
    replace_histories(recommender, events_by_user)
    return {item: score for item, score in get_scores(recommender, "popular").items() if score}


def test_repeated_events_of_one_user_count_once():
    buyers = {user: [(1, "view", 0)] for user in range(2, 6)}
    assert rank_popular_items({1: [(2, "view", 0)] * 1000, **buyers}) == pytest.approx({1: 1, 2: 0.25})


def test_returned_and_disliked_items_are_not_popular():
    events = [(1, "purchase", 0), (1, "return", 1), (2, "view", 0), (2, "dislike", 1), (3, "view", 0)]
    assert list(rank_popular_items(dict.fromkeys(range(1, 9), events))) == [3]


@pytest.mark.parametrize(("recent_user_count", "expected"), [(1, [1, 2]), (4, [1, 2]), (5, [2, 1])])
def test_watermark_moves_only_when_five_users_have_reached_it(recent_user_count, expected):
    old_users = {user: [(1, "view", 0)] for user in range(10, 70)}
    recent_users = {user: [(2, "view", 365 * DAY)] for user in range(recent_user_count)}
    assert list(rank_popular_items(old_users | recent_users)) == expected


def test_undated_events_count_only_without_decay():
    events_by_user = {user: [(1, "view"), (2, "view", 0)] for user in range(1, 7)}
    assert rank_popular_items(events_by_user) == pytest.approx({2: 1, 1: 0.01 / 1.01})


def test_variants_of_one_product_count_as_one_user():
    recommender, changes = create_recommender(None, ITEMS), build_changes({1: (), 2: (), 3: ()}, revision=2)
    for item in changes.items:
        item.group = "shirt"
    recommender.apply_changes(changes)
    events_by_user = {
        1: [(1, "view", 0), (2, "view", 0), (3, "view", 0)],
        2: [(4, "view", 0)],
        3: [(4, "view", 0)],
    }
    assert rank_popular_items(events_by_user, recommender) == pytest.approx({4: 1, 1: 0.5})


def test_transition_score_follows_its_formula():
    recommender = create_realtime_recommender(transitions=1)
    timeline = [(4, "view", 0), (5, "view", 7 * DAY), (6, "view", 7 * DAY), (7, "view", 14 * DAY)]
    replace_histories(recommender, dict.fromkeys(range(1, 4), timeline))
    formula, sums = recommender.manifest.formula.transitions, Counter()
    for item, distance, days in [(4, 1, -7), (6, 1, 0), (7, 2, 7)]:
        gap_weight = formula.gap_floor + (1 - formula.gap_floor) / (1 + abs(days) / formula.gap_days)
        direction_weight = formula.backward_weight if days < 0 else 1
        sums[item] = (
            3 * distance**-formula.distance_power * gap_weight * direction_weight / 6**formula.source_power
        )
    expected = {item: math.log1p(sums[item] / formula.floor) for item in ITEMS if item != 5}
    assert get_scores(recommender, events=[(5, "view", 14 * DAY)]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("user_count", "expected_seeds"), [(2, []), (3, [5])])
def test_transitions_need_three_users_and_name_their_seed(user_count, expected_seeds):
    recommender = create_realtime_recommender(transitions=1, cf=1e-9)
    replace_histories(recommender, dict.fromkeys(range(1, user_count + 1), ((5, "view", 0), (6, "view", 1))))
    request = RankingRequest(events=build_events((9, "view", 1), (5, "view", 2)), explain=True)
    [explanation] = recommender.rank_items(request, [6]).explanations
    assert [item for item, contribution in explanation.history if contribution > 1e-3] == expected_seeds
