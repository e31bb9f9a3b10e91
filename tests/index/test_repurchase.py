import pytest

from kgserve.index.events import SECONDS_PER_DAY
from kgserve.index.requests import RankingRequest
from tests.index.harness import build_events, create_recommender, replace_histories


def score_repurchases(*events, popularity=(1, 1, 1)):
    """Each event is (item, type, age in days), optionally followed by a quantity."""
    recommender = create_recommender(None, dict.fromkeys(range(3), ()))
    replace_histories(
        recommender,
        {user: [(item, "view") for item, n in enumerate(popularity) if user < n] for user in range(16)},
    )
    dated = build_events(*[(item, type, -age * SECONDS_PER_DAY, *rest) for item, type, age, *rest in events])
    [result] = recommender.recommend_items([RankingRequest("again", dated)])
    return dict(zip(result.items, result.scores.tolist(), strict=True)) if result.source == "again" else None


def test_score_is_frequency_times_readiness_times_popularity():
    # Item 0 has frequency 1 + 1/2, and half of its 90-day interval has passed. Item 1 is less popular.
    events = (0, "purchase", 135), (0, "purchase", 45), (1, "purchase", 45)
    assert score_repurchases(*events, popularity=(16, 1)) == pytest.approx({0: 1.5 * 0.75, 1: 0.5})


def test_purchases_on_one_day_count_once_and_a_return_cancels_the_latest_purchase():
    same_day = (0, "purchase", 40.01), (0, "purchase", 40)
    returned = (1, "purchase", 40.01), (1, "purchase", 9), (1, "return", 2)
    assert score_repurchases(*same_day, *returned) == pytest.approx({0: 1, 1: 1})


def test_partly_returned_purchase_stays_in_the_list():
    assert list(score_repurchases((0, "purchase", 40, 12), (0, "return", 39, 1))) == [0]


def test_user_without_net_purchases_gets_the_fallback():
    assert score_repurchases((0, "view", 5), (1, "purchase", 5), (1, "return", 5), (2, "return", 1)) is None
    assert score_repurchases() is None
