import math

import numpy as np
import pytest

from kgserve.index.events import EventRules
from kgserve.index.history import aggregate_events
from tests.index.harness import TYPES, build_batch

RULES = EventRules(TYPES, {"view": 1, "like": 2, "purchase": 4}, ["like", "purchase"])


def aggregate(*user_events, recency=20, history_limit=None):
    return aggregate_events(build_batch(*user_events), RULES, recency, history_limit)


@pytest.mark.parametrize(
    ("types", "weight", "is_seen", "is_disliked"),
    [
        (["view"], 1, False, False),
        (["view", "view", "purchase"], 4 * (1 + math.log(6 / 4) / 2), True, False),
        (["like", "dislike", "view"], 0, True, True),
        (["dislike", "like"], 2, True, False),
    ],
)
def test_events_on_one_item_aggregate_to_one_weight(types, weight, is_seen, is_disliked):
    history = aggregate([(7, name) for name in types])
    assert history.weights.indices.tolist() == [7]
    assert history.weights.data[0] == pytest.approx(weight)
    assert (history.is_seen[0], history.is_disliked[0]) == (is_seen, is_disliked)


@pytest.mark.parametrize(
    ("events", "weight"),
    [
        ([("view", 1), ("purchase", 1), ("return", 1)], 0),
        ([("purchase", 12), ("return", 1)], 4),
        ([("purchase", 2), ("return", 1), ("return", 1)], 0),
        ([("purchase", 1), ("purchase", 1), ("return", 1)], 4),
        ([("purchase", 1), ("return", 5), ("purchase", 1)], 4),
        ([("like", 1), ("purchase", 1), ("return", 1)], 2),
        ([("view", 1), ("return", 1)], 1),
        ([("return", 1), ("purchase", 1)], 4),
    ],
    ids=str,
)
def test_return_is_netted_by_quantity_against_earlier_purchases_only(events, weight):
    history = aggregate([(7, name, time, quantity) for time, (name, quantity) in enumerate(events)])
    assert history.weights.data.tolist() == [weight]


def test_return_does_not_cancel_another_users_purchase():
    assert aggregate([(7, "purchase", 1)], [(7, "return", 2)]).weights.data.tolist() == [4, 0]


def test_late_like_is_ordered_by_its_timestamp():
    assert aggregate([(0, "dislike", 9), (0, "like", 1)]).is_disliked[0]


def test_weight_decays_with_each_later_item_of_the_same_user():
    user = [(0, "view", 30), (1, "view", np.nan), (2, "view", 10), (3, "view", 10), (4, "dislike", 99)]
    weights = aggregate(user, [], [(0, "view"), (1, "view")], recency=1).weights
    assert weights.indptr.tolist() == [0, 5, 5, 7]
    assert weights.data.tolist() == [1, 1 / 4, 1 / 2, 1 / 2, 0, 1, 1]


def test_items_beyond_history_limit_have_zero_weight():
    assert aggregate([(row, "view") for row in (2, 0, 1)], history_limit=2).weights.data.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("event_weight", "expected"), [(0, 0), (0.25, 0.5), (100, 2 * (1 + math.log(100) / 2))]
)
def test_event_weight_is_linear_up_to_one_and_logarithmic_above(event_weight, expected):
    batch = build_batch([(7, "like")])
    batch.events.weights[:] = event_weight
    assert aggregate_events(batch, RULES, 20).weights.data[0] == pytest.approx(expected)


def test_lags_order_items_by_timestamp_and_then_by_arrival():
    assert aggregate([(0, "view", 30), (1, "view", 10), (2, "view", 10), (3, "view", 20)]).lags.tolist() == [
        0,
        3,
        2,
        1,
    ]
